"""`bevel.quantize`."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from numbers import Real

from bevel.errors import BevelError, quoted
from bevel.formats import Source, load
from bevel.graph import Array, Model, Node
from bevel.runtime.session import Session
from bevel.tools.peers import Engine
from bevel.tools.quantize.accuracy import Judge, decibels, noise_shares
from bevel.tools.quantize.choosing import Trial, choose, worth_quantizing
from bevel.tools.quantize.feeds import Feed, Feeds, each_feed, holding_back
from bevel.tools.quantize.layers import NO_QUICKER, Layer, Site, find_layers, origin_of
from bevel.tools.quantize.preparing import at_opset, simplified
from bevel.tools.quantize.recipe import make_recipe
from bevel.tools.quantize.report import FloatLayer, QuantizedModel, Report, weight_bytes
from bevel.tools.quantize.sensitivity import noises
from bevel.tools.quantize.statistics import Calibration, Statistics
from bevel.tools.quantize.writing import Choice, quantized_model
from bevel.tools.timing import time_in_turn

Progress = Callable[[str, int, int | None], None]
"""Is told a stage's name, how much of it is done, and out of how much, if that is known."""

# For negative axes, for a scale for each channel, and for blocks of four bits.
_OPSETS = {"product": 11, "table": 11, "conv": 13, "int4": 21}


def quantize(
    model: Model | Source,
    feeds: Feeds,
    *,
    weights: str = "int8",
    min_snr: float | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> QuantizedModel:
    """A new ONNX model with 8-bit layers, or with 4-bit weights, and its `report`.

    `feeds` are real ones: a folder, or any iterable of {name: array}. Some are kept from
    calibration, and on those each output holds `min_snr` dB of signal to noise.
    """
    if weights not in ("int8", "int4"):
        raise BevelError(f"weights are 'int8' or 'int4', not {weights!r}")
    if min_snr is not None and not (isinstance(min_snr, Real) and math.isfinite(min_snr)):
        raise BevelError(f"min_snr is a number of dB, not {min_snr!r}")
    original = model if isinstance(model, Model) else load(model)
    try:
        stream = each_feed(feeds, original)
        return _quantize(original, stream, weights == "int4", min_snr, threads, progress or _ignore)
    except BevelError as error:
        name = quoted(original.source) if original.source else "the model"
        raise BevelError(f"cannot quantize {name}: {error}") from None


def _ignore(stage: str, done: int, total: int | None) -> None:
    pass


def _quantize(
    original: Model,
    feeds: Iterator[Feed],
    in_four_bits: bool,
    min_snr: float | None,
    threads: int | None,
    progress: Progress,
) -> QuantizedModel:
    if (first := next(feeds, None)) is None:
        raise BevelError("there are no feeds, and it needs real ones to calibrate on")
    model, layers, reasons = _prepare(original, first, in_four_bits)

    held: list[Feed] = []
    stream = holding_back(_counted(chain([first], feeds), progress), held)
    statistics, count = _calibrate(Calibration(model, layers, threads), stream)
    if min_snr is not None and not held:
        raise BevelError("holding an accuracy takes two feeds or more, as calibration uses one")
    before = Session(original, threads=threads)
    judge = Judge(model, before, held or [first])

    savings = worth_quantizing(model.graph, layers, statistics, by_size=in_four_bits)
    if not savings:
        raise BevelError("the feeds are empty, so no layer has seen a number")
    reasons |= {layer.node: NO_QUICKER for layer in layers if layer not in savings}
    layers = [layer for layer in layers if layer in savings]
    recipe = make_recipe(layers, statistics, in_four_bits, partial(progress, "rounding"))

    def attempt(choices: Sequence[Choice]) -> Trial:
        result = quantized_model(model, recipe, choices)
        session = Session(result, threads=threads)
        return Trial(choices, result, session, judge.measure(session))

    alone: dict[Choice, Array] = {}

    def measure_noises() -> dict[Choice, Array]:
        alone.update(
            noises(model, recipe, [*savings], judge, threads, partial(progress, "measuring"))
        )
        return alone

    # Four bits are asked for to save memory, which a float layer would soon use up.
    takes_all = in_four_bits and min_snr is None
    trial = attempt(layers) if takes_all else choose(savings, attempt, measure_noises, min_snr)

    sensitive = [
        FloatLayer(origin_of(layer.node), "it is sensitive", decibels(alone[layer].max()))
        for layer in sorted(set(layers) - set(trial.choices), key=lambda x: -alone[x].max())
    ]
    result = QuantizedModel(trial.model.graph)
    result.meta = trial.model.meta
    result.report = Report(
        snr_db=dict(zip(judge.outputs, map(decibels, noise_shares(trial.energies)), strict=True)),
        weight_bytes=(weight_bytes(original), weight_bytes(result)),
        milliseconds=_milliseconds(before, trial.session, judge.feeds[0]),
        calibration_feeds=count,
        held_out_feeds=len(held),
        quantized_layers=[origin_of(layer.node) for layer in layers if layer in trial.choices],
        float_layers=sensitive + [FloatLayer(origin_of(n), why) for n, why in reasons.items()],
    )
    return result


def _prepare(
    original: Model, feed: Feed, in_four_bits: bool
) -> tuple[Model, list[Layer], dict[Node, str]]:
    """The float model, its layers that could be quantized, and why the others could not."""
    model = simplified(original, feed.arrays)
    layers, reasons = find_layers(model.graph, in_four_bits)
    if not layers:
        counts = Counter(reasons.values()).most_common()
        why = "; ".join(f"for {count}, {reason}" for reason, count in counts)
        raise BevelError(f"it has no layer that can be quantized{why and ': '}{why}")
    model = at_opset(model, max(_OPSETS["int4" if in_four_bits else x.kind] for x in layers))
    return model, *find_layers(model.graph, in_four_bits)


def _counted(feeds: Iterator[Feed], progress: Progress) -> Iterator[Feed]:
    for done, feed in enumerate(feeds, 1):
        yield feed
        progress("calibrating", done, None)


def _calibrate(
    calibration: Calibration, feeds: Iterator[Feed]
) -> tuple[dict[Site, Statistics], int]:
    count = 0
    for feed in feeds:
        calibration.add(feed)
        count += 1
    return calibration.statistics, count


def _milliseconds(before: Session, after: Session, feed: Feed) -> tuple[float, float]:
    engines = [Engine("before", before.run), Engine("after", after.run)]
    times = time_in_turn(engines, [feed.arrays], seconds=0.06, rounds=3, pause=0.01)
    return times["before"].min_ms, times["after"].min_ms
