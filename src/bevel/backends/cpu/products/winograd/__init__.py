"""Convolution of stride one with fewer multiplications, in tiles."""
