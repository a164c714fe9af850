"""A model whose weights are not there, for looking at."""

import logging

from bevel.formats.onnx.external import ExternalData
from bevel.graph import Model, TensorType, scopes

_log = logging.getLogger("bevel")


def forget_absent(model: Model, external: ExternalData) -> None:
    """Leaves those weights their types alone, so that nothing is inferred from the stand-ins."""
    for _, graph in list(scopes(model.graph)):
        for node in [node for node in graph if node.op == "Constant"]:
            array = node.attributes.get("value")
            if id(array) in external.absent and not node.output.is_output:
                graph.replace_uses(node.output, graph.add_constant(array))
                graph.erase(node)
        for value in graph.constants:
            if (array := external.absent.get(id(value.data))) is not None:
                value.type = TensorType(array.dtype, array.shape)
                value.meta["stand-in"], value.data, value.known = array, None, None
    if causes := list(external.failures.values()):
        more = f" (and {len(causes) - 1} more files)" if len(causes) > 1 else ""
        _log.warning("showing the graph without its weights: %s%s", causes[0], more)
