"""Products of 8-bit integers."""
