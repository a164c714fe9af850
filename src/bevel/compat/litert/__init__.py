"""LiteRT's `Interpreter`, on Bevel: `from bevel.compat.litert import Interpreter`.

Errors are `BevelError`s, and also the built-in exception that LiteRT would raise.
"""

from bevel.compat.litert.interpreter import (
    Delegate,
    Interpreter,
    InterpreterWithCustomOps,
    OpResolverType,
    SignatureRunner,
    load_delegate,
)

__all__ = [
    "Delegate",
    "Interpreter",
    "InterpreterWithCustomOps",
    "OpResolverType",
    "SignatureRunner",
    "load_delegate",
]
