"""Generators of kernels, one folder for each family."""
