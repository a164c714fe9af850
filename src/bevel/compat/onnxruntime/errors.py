"""ONNX Runtime's kinds of error. Each is also a `BevelError`."""

from collections.abc import Callable
from typing import Any, NoReturn

from bevel.errors import BevelError, Unsupported


class Fail(BevelError):
    """A run that failed on feeds that the model's declaration allows."""


class InvalidArgument(BevelError):
    """A feed, or the name of an output, that does not fit the model."""


class NoSuchFile(BevelError):
    pass


class InvalidProtobuf(BevelError):
    """A file that cannot be read as a model."""


class InvalidGraph(BevelError):
    pass


class NotImplemented(BevelError):
    pass


class RuntimeException(BevelError):
    pass


class EPFail(BevelError):
    pass


class MissingInput(InvalidArgument, ValueError):
    pass


class MissingEntry(BevelError, RuntimeError):
    pass


class NotAModel(BevelError, TypeError):
    pass


class BadModel(InvalidGraph, Fail):
    """ONNX Runtime raises one or the other, according to which of its checks finds the fault."""


class UnreadableModel(BadModel, InvalidProtobuf):
    pass


class CannotRun(BadModel, NotImplemented, Unsupported):
    pass


class FailedRun(Fail, RuntimeException, InvalidArgument):
    """Each of ONNX Runtime's kernels picks one of these."""


def refuse(feature: str, advice: str = "") -> NoReturn:
    raise BevelError(f"Bevel cannot honour {feature}" + (f"; {advice}" if advice else ""))


def refused(feature: str, advice: str = "") -> Callable[..., NoReturn]:
    """A function or method that exists, so that code which only imports it runs."""

    def call(*arguments: Any, **keywords: Any) -> NoReturn:
        refuse(feature, advice)

    return call


class _Refusing(type):
    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return refused(f"{cls.__name__}.{name}")


def refused_class(name: str, advice: str = "") -> type:
    """As `refused`, but it can also stand in an annotation or in `isinstance`."""
    return _Refusing(name, (), {"__init__": refused(name, advice)})
