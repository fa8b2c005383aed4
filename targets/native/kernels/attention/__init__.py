"""Attention, and the caches of keys and values that it reads."""
