"""Kernels on 8-bit integers. Products add up in 32 bits, and are scaled in registers."""
