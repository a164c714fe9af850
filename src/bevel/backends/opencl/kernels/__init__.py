"""The kernels, by family. Importing one registers its emitters."""

from bevel.backends.opencl.kernels import elementwise, movement, products, resize, rows, windows

__all__ = ["elementwise", "movement", "products", "resize", "rows", "windows"]
