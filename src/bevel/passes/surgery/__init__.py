"""Changing a whole model: its opset, its precision, its fixed sizes, and where it ends."""
