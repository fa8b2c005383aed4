"""Transformations of the relay dialect, and the description of a target."""
