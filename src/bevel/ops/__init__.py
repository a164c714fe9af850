"""Each operator's type and shape rule, by family, and the NumPy meaning of Bevel's own."""

import importlib
import pkgutil

from bevel.ops.inference import define, infer_node

# Importing a family registers its operators.
for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

__all__ = ["define", "infer_node"]
