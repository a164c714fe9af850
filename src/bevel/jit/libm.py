"""The C library's mathematics, lane by lane, for what is too rare to have a polynomial."""

from bevel.jit.values import F32, Vec, element_type, unify


def libm(name: str, *operands: Vec) -> Vec:
    """`name` is that of the float64 function: "asinh", "pow"."""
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
