"""Which layers stay float: those that int8 would not speed up, and then the sensitive ones."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bevel.errors import BevelError
from bevel.graph import Array, Graph, Model
from bevel.runtime.session import Session
from bevel.tools.quantize import costs
from bevel.tools.quantize.accuracy import decibels, noise_shares
from bevel.tools.quantize.layers import Layer, Site
from bevel.tools.quantize.statistics import Statistics
from bevel.tools.quantize.writing import Choice, find_shortcuts

# With no target, a layer stays float if each dB that this gains costs at most this share of the
# savings, until the outputs are accurate enough or too much is spent.
_PRICE_OF_A_DECIBEL, _PLENTY, _MOST_SPENT = 0.04, 40.0, 0.2
_LEAST_SAVING = 0.05
_WIDEST_MARGIN = 1.0


def worth_quantizing(
    graph: Graph, layers: Sequence[Layer], seen: Mapping[Site, Statistics], by_size: bool
) -> dict[Choice, float]:
    """Each choice's share of the savings: of time, or else of size.

    Size is what counts for four bits, for tables, and in a model too small to gain any speed.
    """
    layers = [x for x in layers if x.kind == "table" or x.site in seen]
    rows = {x: seen[x.site].rows_in_a_feed for x in layers if x.kind != "table"}
    times = {x: costs.saved_time(x, count) for x, count in rows.items()}
    quicker = [x for x in rows if times[x] > _LEAST_SAVING * costs.float_time(x, rows[x])]
    sizes = _shares({layer: layer.weights.size for layer in layers})
    if by_size or not quicker:
        return sizes
    savings: dict[Choice, float] = {layer: times[layer] for layer in quicker}
    for shortcut in find_shortcuts(graph, quicker):
        site = seen[shortcut.site]
        savings[shortcut] = costs.saved_by_shortcut(site.rows_in_a_feed * len(site.mean))
    return _shares(savings) | {x: sizes[x] for x in layers if x.kind == "table"}


def _shares(amounts: Mapping[Choice, float]) -> dict[Choice, float]:
    total = sum(amounts.values())
    return {choice: amount / total for choice, amount in amounts.items()}


@dataclass(frozen=True)
class Trial:
    """A quantized model, and its `Judge.measure`."""

    choices: Sequence[Choice]
    model: Model
    session: Session
    energies: Array

    @property
    def snr(self) -> float:
        """That of the worst output."""
        return decibels(noise_shares(self.energies).max())

    @property
    def margin(self) -> float:
        """The standard error of `snr`, by which other feeds may well fall short of it."""
        ratios = np.array([decibels(noise_shares(feed[None]).max()) for feed in self.energies])
        ratios = ratios[np.isfinite(ratios)]
        error = ratios.std(ddof=1) / math.sqrt(len(ratios)) if len(ratios) > 1 else math.inf
        return min(float(error), _WIDEST_MARGIN)


def choose(
    savings: Mapping[Choice, float],
    attempt: Callable[[Sequence[Choice]], Trial],
    measure_noises: Callable[[], Mapping[Choice, Array]],
    min_snr: float | None,
) -> Trial:
    """Gives up first the choices that bring the most noise for what they save. Noises add up."""
    trial = whole = attempt(list(savings))
    if whole.snr >= (_PLENTY if min_snr is None else min_snr + whole.margin):
        return whole
    noises = measure_noises()
    least = 1 / (4 * len(savings))  # A quiet layer is not sensitive, however little it saves.
    order = sorted(noises, key=lambda choice: -noises[choice].sum() / max(savings[choice], least))
    while not isinstance(order[-1], Layer):  # A shortcut is nothing without its convolutions.
        order.insert(0, order.pop())
    left = np.cumsum([noises[choice] for choice in reversed(order)], axis=0)[::-1]
    expected = np.array([decibels(max(shares.max(), 1e-30)) for shares in left])
    if min_snr is None:
        spent = np.cumsum([0, *(savings[choice] for choice in order[:-1])])
        worth = (
            np.minimum(expected - expected[0] + whole.snr, _PLENTY) - spent / _PRICE_OF_A_DECIBEL
        )
        count = int(np.argmax(np.where(spent <= _MOST_SPENT, worth, -np.inf)))
        trial = attempt(order[count:]) if count else whole
        return trial if trial.snr > whole.snr else whole
    count, last = 0, len(order) - 1
    while count < last and (lack := min_snr + trial.margin - trial.snr) > 0:
        enough = (n for n in range(count + 1, last) if expected[n] >= expected[count] + lack)
        count = next(enough, last)
        trial = attempt(order[count:])
    if trial.snr < min_snr:
        raise BevelError(
            f"{min_snr:g} dB cannot be held: with every layer quantized it has {whole.snr:.1f} dB, "
            f"and with only {order[last].node}, {trial.snr:.1f} dB"
        )
    return trial
