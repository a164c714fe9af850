"""Types from ONNX's own inference, for the operators that have no rule here."""

from collections.abc import Callable

from bevel.dims import Dim, Expr, symbol
from bevel.errors import BevelError, printable
from bevel.graph import Node, TensorType, present
from bevel.ops import protos
from bevel.ops.contents import is_small
from bevel.ops.registry import NoRule


def onnx_types(node: Node, unknown: Callable[[], Dim] | None = None) -> list[TensorType]:
    """The types of a node's outputs. They must be complete, unless `unknown` gives sizes."""
    schema = protos.schema(node.op_type, node.domain, node.version)
    operands = present(node.operands)
    if schema is None or node.subgraphs or any(value.type.dtype is None for value in operands):
        raise NoRule(node.op)
    if unknown is None and not all(value.type.is_complete for value in operands):
        raise NoRule(node.op)
    from bevel.ops.onnx_core.definitions import InferenceError, ValidationError, infer_outputs

    # ONNX knows dims by name alone, so each expression travels under a name of its own.
    aliases: dict[Dim, Dim] = {}

    def aliased(type: TensorType) -> TensorType:
        shape = [node.graph.facts.resolve(dim) for dim in type.shape or ()]
        for dim in shape:
            aliases.setdefault(dim, symbol(f"d{len(aliases)}") if isinstance(dim, Expr) else dim)
        return type.with_shape(aliases[dim] for dim in shape) if shape else type

    if any("map" in value.type.container for value in operands):
        raise NoRule(node.op)
    types = {value.name: protos.type_to_proto(aliased(value.type)) for value in operands}
    small = [(v.name, v.constant) for v in operands if v.constant is not None and is_small(v.type)]
    data = {name: protos.array_to_proto(array, name) for name, array in small if array is not None}
    try:
        found = infer_outputs(schema, protos.node_to_proto(node), node.version, types, data)
    except ValidationError as error:
        raise BevelError(printable(str(error).strip())) from None
    except (InferenceError, RuntimeError):
        raise NoRule(node.op) from None
    originals = {alias: dim for dim, alias in aliases.items()}

    def restored(dim: Dim) -> Dim:
        if not isinstance(dim, Expr) or dim in originals:
            return originals.get(dim, dim)
        if unknown is None:
            raise NoRule(node.op)
        return unknown()

    results = []
    for value in node.outputs:
        typed = value is not None and value.name in found
        type = protos.type_from_proto(found[value.name]) if value and typed else TensorType()
        if unknown is None and value is not None and not type.is_complete:
            raise NoRule(node.op)
        results.append(type.with_shape(map(restored, type.shape)) if type.shape else type)
    return results
