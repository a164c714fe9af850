"""`bevel demo`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from bevel.cli.options import ThreadsOption, print_table
from bevel.errors import BevelError, quoted
from bevel.graph import Model, Origin
from bevel.runtime.session import Session
from bevel.tools.agreement import TOLERANCE, relative_error
from bevel.tools.demo import demo_model
from bevel.tools.feeds import make_feeds
from bevel.tools.peers import Engine
from bevel.tools.timing import time_in_turn

_SHAPES = [(1, 3, 64), (2, 50, 64), (4, 128, 64)]


def command(
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the model, to try commands on.")
    ] = None,
    threads: ThreadsOption = None,
) -> None:
    """Compile, check and time a small built-in model. Needs no network."""
    model = demo_model()
    if save is not None:
        model.save(save)
    native = Session(model, threads=threads, backends=["cpu"])
    reference = Session(model, backends=["reference"])
    feeds = [make_feeds(model, {"x": shape}) for shape in _SHAPES]

    print("An attention block, with open dims, shape arithmetic, a Split and an If:")
    print(f"x: {model.graph.inputs[0].type} -> y: {model.graph.outputs[0].type}")
    print(f"\nWhat its {len(model.graph)} nodes were fused into, as native kernels:\n")
    _print_kernels(model, native, feeds[-1])

    print("\nThe same kernels at three shapes, against the reference backend (NumPy):\n")
    errors = [relative_error(native.run(feed), reference.run(feed)) for feed in feeds]
    engines = [Engine("native", native.run), Engine("reference", reference.run)]
    rows = []
    for shape, feed, error in zip(_SHAPES, feeds, errors, strict=True):
        times = time_in_turn(engines, [feed], seconds=0.1, rounds=1)
        medians = (f"{latency.median_ms:.3f} ms" for latency in times.values())
        rows.append(("x".join(map(str, shape)), *medians, f"{error:.1e}"))
    print_table(["shape", "native", "reference", "error"], rows, align="<>>>")
    if max(errors) > TOLERANCE:
        raise BevelError(f"the outputs differ by more than {TOLERANCE:g} of their largest value")
    print(f"\nThe outputs agree, within {TOLERANCE:g} of their largest value.")
    if save is None:
        print("Next: bevel demo --save model.onnx, then bevel inspect model.onnx")
    else:
        print(f"Saved the model. Next: bevel inspect {quoted(save)}")


def _print_kernels(model: Model, session: Session, feeds: Mapping[str, Any]) -> None:
    kernels: dict[tuple[Origin, ...], list[str]] = {}
    for timing in session.profile(feeds, runs=1).timings:
        kernels.setdefault(timing.origins, []).append(timing.name)
    rows = [
        (" ".join(origin.op for origin in origins), ", ".join(dict.fromkeys(names)))
        for origins, names in kernels.items()
    ]
    print_table(["nodes", "kernels"], rows)
    computed = {origin for origins in kernels for origin in origins}
    free = dict.fromkeys(node.op for node in model.graph if computed.isdisjoint(node.origins))
    print(f"\nViews and shape arithmetic, which need no kernel: {' '.join(free)}")
