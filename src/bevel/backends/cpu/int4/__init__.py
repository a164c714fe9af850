"""Products and lookups on weights of 2, 4 or 8 bits, which have a scale for each block."""
