"""The noise that each choice, taken alone, brings to the outputs.

One model gives every layer's own error for a feed. A second, the float model, takes those errors
as inputs, so each layer costs a run but no compilation.
"""

from collections.abc import Callable, Sequence

import numpy as np

from bevel.graph import Array, Model
from bevel.runtime.session import Session
from bevel.tools.quantize.accuracy import Judge, noise_shares
from bevel.tools.quantize.recipe import Recipe
from bevel.tools.quantize.writing import Choice, Writer

_RUNS = 160


def noises(
    model: Model,
    recipe: Recipe,
    choices: Sequence[Choice],
    judge: Judge,
    threads: int | None,
    progress: Callable[[int, int], None],
) -> dict[Choice, Array]:
    """As a share of each output's signal, on as many of the judge's feeds as `_RUNS` allows."""
    erring, names = _giving_errors(model, recipe, choices, threads)
    energies: dict[Choice, list[Array]] = {choice: [] for choice in choices}
    taking, feeds = None, judge.feeds[: max(_RUNS // len(choices), 1)]
    for index, feed in enumerate(feeds):
        errors = erring.run(feed.arrays, names)
        taking = taking or _taking_errors(
            model, dict(zip(names, choices, strict=True)), errors, threads
        )
        calm = feed.arrays | {name: np.zeros_like(error) for name, error in errors.items()}
        for done, (name, choice) in enumerate(zip(names, choices, strict=True), 1):
            found = taking.run(calm | {name: errors[name]})
            energies[choice].append(judge.energies(index, found))
            progress(index * len(choices) + done, len(feeds) * len(choices))
    return {choice: noise_shares(np.array(each)) for choice, each in energies.items()}


def _giving_errors(
    model: Model, recipe: Recipe, choices: Sequence[Choice], threads: int | None
) -> tuple[Session, list[str]]:
    probed = model.copy()
    graph, writer = probed.graph, Writer(probed.graph, recipe)
    names = [writer.unused(f"{choice.result}/error") for choice in choices]
    for name, choice in zip(names, choices, strict=True):
        graph.add("Sub", writer.add(choice), graph.values[choice.result], outputs=[name])
    return Session(probed, threads=threads), names


def _taking_errors(
    model: Model, choices: dict[str, Choice], errors: dict[str, Array], threads: int | None
) -> Session:
    probed = model.copy()
    graph = probed.graph
    for name, choice in choices.items():
        error = graph.add_input(name, np.float32, [None] * errors[name].ndim)
        graph.insert_after(graph.values[choice.result], "Add", error)
    return Session(probed, threads=threads)
