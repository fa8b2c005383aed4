"""Matrix products, and the register tiles that convolutions use too."""
