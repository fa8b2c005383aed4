"""Products with weights that stay packed, with a scale for each block of them."""
