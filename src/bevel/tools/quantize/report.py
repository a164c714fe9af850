"""What quantizing gave."""

from dataclasses import dataclass

from bevel.graph import Model, Origin, scopes
from bevel.graph.types import element_bits


@dataclass(frozen=True)
class FloatLayer:
    """For a sensitive one, `snr_db` is that of the outputs with this layer alone quantized."""

    node: Origin
    reason: str
    snr_db: float | None = None


@dataclass(frozen=True)
class Report:
    """Pairs are before and after. `snr_db` has each output's, against the float model's."""

    snr_db: dict[str, float]
    weight_bytes: tuple[int, int]
    milliseconds: tuple[float, float]
    calibration_feeds: int
    held_out_feeds: int
    quantized_layers: list[Origin]
    float_layers: list[FloatLayer]


class QuantizedModel(Model):
    report: Report


def weight_bytes(model: Model) -> int:
    graphs = [graph for _, graph in scopes(model.graph)]
    arrays = [value.data for graph in graphs for value in graph.values.values()]
    arrays += [n.attributes.get("value") for graph in graphs for n in graph if n.op == "Constant"]
    return sum(x.size * element_bits(x.dtype) // 8 for x in arrays if x is not None)
