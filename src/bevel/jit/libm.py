"""The C library's mathematics, lane by lane, for what is too rare to have vector code."""

from collections.abc import Sequence

from bevel.jit.across import any_lane
from bevel.jit.values import F32, Vec, element_type, select, unify


def libm(name: str, *operands: Vec) -> Vec:
    """`name` is that of the float64 function: "fmod", "pow"."""
    args = unify(*operands)
    result = args[0]
    function, dtype, element = result.function, result.dtype, element_type(result.dtype)
    name += "f" if dtype == F32 else ""
    if result.lanes == 1:
        return Vec(
            function, function.external(element, name, [(element, x.ref) for x in args]), dtype
        )
    for lane in range(result.lanes):
        ref = function.external(element, name, [(element, x.lane(lane).ref) for x in args])
        result = result.with_lane(lane, Vec(function, ref, dtype))
    return result


def libm_where(condition: Vec, name: str, operands: Sequence[Vec], otherwise: Vec) -> Vec:
    """The function in the lanes of `condition`. It is not called if there are none."""
    function = otherwise.function
    slot, rare, end = function.allocate(otherwise.type), function.name(), function.name()
    function.do(f"store {otherwise.typed}, ptr {slot}")
    function.do(f"br {any_lane(condition).typed}, label {rare}, label {end}")
    function.start(rare)
    function.do(f"store {select(condition, libm(name, *operands), otherwise).typed}, ptr {slot}")
    function.do(f"br label {end}")
    function.start(end)
    return otherwise.derived(f"load {otherwise.type}, ptr {slot}")
