"""A user's own kernels and tables: naming, finding and importing them."""
