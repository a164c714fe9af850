"""What many rules ask of their operands and attributes, and the complaints if they fall short."""

from collections.abc import Iterable, Sequence
from typing import Any

from bevel.dims import Dim, Expr, Facts, less_equal
from bevel.errors import BevelError, quoted
from bevel.graph import Array, DType, Shape, TensorType, Value, present

MOST_AXES = 32


def check(condition: bool, complaint: str) -> None:
    if not condition:
        raise BevelError(complaint)


def one_of(name: str, value: Any, *allowed: Any) -> None:
    if value not in allowed:
        choices = ", ".join(map(str, allowed))
        raise BevelError(f"{name} is {quoted(value)}, but must be one of: {choices}")


def axis_of(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise BevelError(f"axis {axis} is out of range for a tensor of rank {rank}")
    return int(axis) % rank


def axes_of(axes: Iterable[int], rank: int) -> list[int]:
    given = list(axes)
    result = [axis_of(axis, rank) for axis in given]
    if len(set(result)) != len(result):
        raise BevelError(f"axes {given} name an axis twice")
    return result


def check_rank(value: Value, least: int, most: int | None = None) -> None:
    """The rank must be `least`, or lie between that and `most`."""
    if not least <= value.rank <= (least if most is None else most):
        wanted = f"{least} or more" if most == MOST_AXES else f"{least} to {most}"
        raise BevelError(
            f"{quoted(value.name)} has shape {value.shape}, "
            f"but must have rank {least if most is None else wanted}"
        )


def check_shape(value: Value | None, *shape: Dim) -> None:
    if value is not None:
        check_rank(value, len(shape))
        complaint = "{} has shape {}, but must have shape {}"
        for dim, wanted in zip(value.shape, shape, strict=True):
            value.graph.facts.same(dim, wanted, complaint, quoted(value.name), value.shape, shape)


def check_single(value: Value | None) -> None:
    if value is not None:
        complaint = "{} has shape {}, but must hold one element"
        for dim in value.shape:
            value.graph.facts.same(dim, 1, complaint, quoted(value.name), value.shape)


def check_sizes(facts: Facts, sizes: Sequence[Dim], what: str) -> None:
    for size in sizes:
        facts.require(less_equal(0, size), what + " {} must not be negative", sizes)


def common_dtype(*values: Value | None) -> DType:
    first, *others = present(values)
    for other in others:
        if other.dtype != first.dtype:
            raise BevelError(
                f"{quoted(first.name)} is {first.dtype} and {quoted(other.name)} is "
                f"{other.dtype}, but they must have the same element type"
            )
    return first.dtype


def common_type(*values: Value) -> TensorType:
    """For operators that move elements, and so cannot rescale them."""
    common_dtype(*values)
    for other in values[1:]:
        if other.type.quantization != values[0].type.quantization:
            raise BevelError(
                f"{quoted(values[0].name)} and {quoted(other.name)} are quantized differently"
            )
    return values[0].type


def broadcast(facts: Facts, *shapes: Shape) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        if shape != result and shape:
            left, right = (1,) * (len(shape) - len(result)), (1,) * (len(result) - len(shape))
            result = tuple(
                facts.broadcast(a, b, "shapes {} and {} do not broadcast", result, shape)
                for a, b in zip(left + result, right + shape, strict=True)
            )
    return result


def check_stretches(value: Value | None, shape: Shape) -> None:
    """The value must broadcast to `shape` without widening it."""
    if value is None:
        return
    check_rank(value, 0, len(shape))
    facts = value.graph.facts
    complaint = ("{} has shape {}, which does not broadcast to {}", quoted(value.name))
    for dim, wanted in zip(value.shape[::-1], shape[::-1], strict=False):
        widest = facts.broadcast(dim, wanted, *complaint, value.shape, shape)
        facts.same(widest, wanted, *complaint, value.shape, shape)


def elements(given: Value | Array | Sequence[Any]) -> list[Any]:
    """The numbers or dims of a list that is an attribute in one opset and an input in another."""
    if not isinstance(given, Value):
        return given.ravel().tolist() if hasattr(given, "ravel") else list(given)
    check_rank(given, 0, 1)
    if given.shape == (0,):
        return []
    found = given.contents.ravel().tolist()
    return [given.graph.facts.resolve(x) if isinstance(x, Expr) else x for x in found]


def numbers(given: Value | Array | Sequence[Any]) -> list[Any]:
    """Elements that cannot stay symbolic, such as axes."""
    found = elements(given)
    return list(map(given.graph.facts.concrete, found)) if isinstance(given, Value) else found


def single(value: Value) -> Any:
    """The one element of a value: a number or a dim."""
    check_single(value)
    return value.graph.facts.resolve(value.contents.ravel().tolist()[0])


def replaced(shape: Shape, axis: int, *dims: Dim) -> Shape:
    return (*shape[:axis], *dims, *shape[axis + 1 :])
