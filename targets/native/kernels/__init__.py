"""Generators of kernels, one file for each family."""
