"""The native kernels, by family, each with the emitter that launches it."""

import importlib
import pkgutil

# Importing a family registers its operators.
for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
