"""Random TFLite graphs against LiteRT's reference kernels.

python -m tests.differential.tflite_trial [--start 0] [--count 3000]    lists the seeds that fail
python -m tests.differential.tflite_trial --only 1234                   one graph, with its text
"""

import argparse
import sys
from contextlib import suppress

import numpy as np

import bevel
from tests.differential.tflite_draft import Draft, Unfit, need
from tests.differential.tflite_steps import STEPS
from tests.support.tflite import run_litert

# What one operator's rounding may do to a float, as a share of the largest of its result, or of 1.
FLOAT_STEP = 1e-5
REPLAYS = 6
# Given operands whose sizes do not fit, LiteRT's kernels for these read past an end, or abort.
UNCHECKED = {"TRANSPOSE_CONV", "PADV2", "BROADCAST_ARGS"}


def random_graph(seed):
    g = Draft(seed)
    kind = g.kind(g.choice([np.float32] * 4 + [np.int8] * 3 + [np.uint8, np.int16, np.int32]))
    image = [g.randint(1, 2), *g.ints(2, 1, 9), g.choice([1, 2, 3, 4, 8, 17])]
    shape = g.choice([image, g.ints(g.randint(0, 4), 1, 5)])
    x = g.given(g.elements(shape, kind), kind, is_fed=True)
    results, count = [], g.randint(1, 5)
    for _ in range(100):
        with suppress(Unfit):
            y = g.choice(STEPS)(g, x)
            need(y.array.size < 20_000 and y.rank <= 5)
            need(not y.is_real or np.abs(y.reals).max(initial=0) < 100)
            results.append(x := y)
        if len(results) == count or x.array.size == 0:
            break
    return g, [y for y in results if y is x or g.chance(0.2)]


def one_step(x, array):
    if x.is_quantized:
        return 1
    return FLOAT_STEP * np.abs(array).max(initial=1) if x.is_real else 0


def allowances(g, steps, given, outputs):
    """How far each output may be off: by a step, and by what steps before it can grow to.

    That growth is measured, by running LiteRT with each rounded result moved a step.
    """

    def replay(moves):
        arrays = dict(given)
        for step in steps:
            for y, array in zip(step.results, step.run(arrays), strict=True):
                if moves and not step.is_exact:
                    array = array + one_step(y, array) * g.numpy.choice(moves, array.shape)
                    if y.is_quantized:
                        array = array.clip(np.iinfo(y.kind.dtype).min, np.iinfo(y.kind.dtype).max)
                arrays[y] = np.asarray(array, y.kind.dtype)
        return [arrays[y] for y in outputs]

    moved = [replay(moves) for moves in [[1], [-1], *[[1, -1]] * (REPLAYS - 2)]]
    return [
        max(map(distance, others, [x] * REPLAYS))
        for x, *others in zip(replay([]), *moved, strict=True)
    ]


def distance(first, second):
    return np.abs(first.astype(np.float64) - second).max(initial=0)


def other_sizes(g, model, given, names):
    """The same inputs, with the free dims of one size grown by one."""
    free = {
        (x, axis): size
        for x in given
        if x.is_fed and x.is_real and model.graph.values[names[x]].type.shape
        for axis, size in enumerate(x.shape)
        if model.graph.values[names[x]].shape[axis] != size
    }
    need(free)
    size = g.choice(sorted(free.values()))
    pads = {x: [(0, int(free.get((x, axis)) == size)) for axis in range(x.rank)] for x, _ in free}
    return given | {x: np.pad(x.array, pads[x], "wrap") for x in pads}


def try_graph(seed, show=False):
    g, outputs = random_graph(seed)
    data, steps, names = g.finish(outputs)
    model = bevel.load(data)
    given = {x: x.array for x in names if x.step is None}
    runs = [(given, allowances(g, steps, given, outputs))]
    with suppress(Unfit):  # Not every graph takes other sizes.
        need(not any(step.op in UNCHECKED for step in steps))
        others = other_sizes(g, model, given, names)
        runs.append((others, allowances(g, steps, others, outputs)))
    if show:
        print(model.graph)
    session = bevel.Session(data, backends=["cpu"], threads=1)
    for number, (arrays, allowed) in enumerate(runs):
        feeds = {names[x]: array for x, array in arrays.items() if x.is_fed}
        if show:
            print({name: x.tolist() if x.size < 9 else x.shape for name, x in feeds.items()})
        expected, results = run_litert(data, feeds), session.run(feeds)
        for y, allowance in zip(outputs, allowed, strict=True):
            result, wanted, what = (
                results[names[y]],
                expected[names[y]],
                f"{names[y]} of run {number}",
            )
            kinds = [(array.dtype.name, array.shape) for array in (result, wanted)]
            assert kinds[0] == kinds[1], f"{what} is {kinds[0]}, and not {kinds[1]}"
            error = distance(result, wanted)
            assert error <= allowance * 1.01, f"{what} is off by {error:.3g}, not {allowance:.3g}"


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--count", type=int, default=3000)
    parser.add_argument("--only", type=int)
    arguments = parser.parse_args()
    if arguments.only is not None:
        return try_graph(arguments.only, show=True)
    failures = 0
    for seed in range(arguments.start, arguments.start + arguments.count):
        try:
            try_graph(seed)
        except Exception as error:
            failures += 1
            print(f"{seed}: {type(error).__name__}: {error}", flush=True)
    print(f"{failures} of {arguments.count} graphs failed")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
