"""Kernels on 8-bit integers. Products add up in 32 bits, and are scaled in registers."""

from bevel.backends.cpu.int8 import operators, tables, totals

__all__ = ["operators", "tables", "totals"]
