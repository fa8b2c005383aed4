"""Kernels that find positions or sizes in data, or write to the positions that it names."""
