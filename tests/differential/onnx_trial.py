"""Random ONNX graphs, run in three ways, against ONNX Runtime with its optimizer off.

python -m tests.differential.onnx_trial [--start 0] [--count 3000]    lists the seeds that fail
python -m tests.differential.onnx_trial --only 1234                   one graph, with its text
"""

import argparse
import faulthandler
import logging
import signal
import sys
from contextlib import suppress

import numpy as np
import onnx

import bevel
from tests.differential.onnx_draft import Draft, Unfit, need, newest_opset, peer
from tests.differential.onnx_steps import STEPS

MOST_SECONDS = 20
# As a share of the largest element of a result, or of 1. ONNX Runtime may round each float16 node.
TOLERANCES = {"float32": 2e-4, "float16": 2e-2}


def random_graph(seed):
    g = Draft(seed)
    dtype = g.choice([np.float32, np.float32, np.float16])
    g.begin(g.randint(9, newest_opset()), dtype, g.choice([0, 0, 0.3, 1]), g.choice([0, 0.4, 1]))
    image = g.ints(g.choice([0, 1, 2, 2, 2, 2, 3]), 1, 8)
    x = g.input(g.normal((g.randint(1, 2), g.choice([1, 2, 3, 4, 8, 17]), *image)))
    results, count = [], g.randint(1, 5)
    for _ in range(50):
        kept = len(g.nodes)
        try:
            y = g.choice(STEPS)(g, x)
            need(np.abs(g.arrays[y]).max() < 100 and g.is_accepted(y))
        except Unfit:
            del g.nodes[kept:]
            continue
        results.append(x := y)
        if len(results) == count:
            break
    return g, [name for name in results if name == x or g.chance(0.2)]


def other_feeds(g, feeds):
    """New numbers, with every free dim of one size grown by one."""
    free = {
        a.shape[i] for n, a in feeds.items() for i, d in enumerate(g.dims[n]) if d != a.shape[i]
    }
    size = g.choice(sorted(free)) if free else None

    def grown(name, array):
        pads = [(0, int(n == size != d)) for n, d in zip(array.shape, g.dims[name], strict=True)]
        return np.pad(array, pads, "wrap") if pads else array

    return {name: grown(name, array) for name, array in feeds.items()}


def try_graph(seed, show=False):
    g, outputs = random_graph(seed)
    model, feeds = g.finish(outputs)
    if show:
        print(onnx.printer.to_text(model), {name: a.shape for name, a in feeds.items()})
    theirs = peer(model)
    runs = [(feeds, theirs.run(None, feeds))]
    if g.free_share and g.takes_other_feeds:
        others = other_feeds(g, feeds)
        with suppress(Exception):  # Not every graph takes other sizes.
            runs.append((others, theirs.run(None, others)))
    source = model.SerializeToString()
    sessions = {
        "cpu": bevel.Session(source, threads=1),
        "reference": bevel.Session(source, backends=["reference"]),
        "cpu, optimized": bevel.Session(bevel.optimize(source), threads=1),
    }
    for way, session in sessions.items():
        for number, (given, expected) in enumerate(runs):
            results = session.run(given)
            for name, wanted in zip(outputs, expected, strict=True):
                compare(results[name], wanted, f"{name} of run {number} on {way}")


def compare(result, wanted, what):
    kinds = [(array.dtype.name, array.shape) for array in (result, wanted)]
    assert kinds[0] == kinds[1], f"{what} is {kinds[0]}, and not {kinds[1]}"
    limit = TOLERANCES[wanted.dtype.name] * max(np.abs(wanted).max(initial=0), 1)
    error = np.abs(result.astype(np.float64) - wanted).max(initial=0)
    assert error <= limit, f"{what} is off by {error:.3g}"


def overrun(*_):
    raise KeyboardInterrupt(f"it took over {MOST_SECONDS} seconds")


def try_graphs(seeds):
    """Gives the number that fail. The limit is on processor time, so load does not matter."""
    signal.signal(signal.SIGPROF, overrun)
    failures = 0
    for seed in seeds:
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
        try:
            try_graph(seed)
        except (Exception, KeyboardInterrupt) as error:
            if isinstance(error, KeyboardInterrupt) and not error.args:
                raise
            failures += 1
            print(f"{seed}: {type(error).__name__}: {str(error)[:300]}", flush=True)
        if (seed + 1) % 100 == 0:
            print(f"{failures} failed of {seed + 1 - seeds[0]}", flush=True)
    signal.setitimer(signal.ITIMER_PROF, 0)
    return failures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--count", type=int, default=3000)
    parser.add_argument("--only", type=int, metavar="SEED")
    args = parser.parse_args()
    faulthandler.enable()
    logging.disable(logging.WARNING)
    if args.only is not None:
        try_graph(args.only, show=True)
    else:
        sys.exit(bool(try_graphs(range(args.start, args.start + args.count))))
