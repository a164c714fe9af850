"""`bevel.convert`, `bevel.split` and `bevel.join`, each checked by running what it makes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bevel.errors import BevelError
from bevel.formats import Source, load
from bevel.graph import Model
from bevel.passes.select.naming import Names
from bevel.passes.surgery.freeing import free
from bevel.passes.surgery.joining import joined
from bevel.passes.surgery.splitting import stages
from bevel.passes.surgery.widening import widen
from bevel.system.interrupts import whole_imports
from bevel.tools.equivalence import Feeds, Stage, Verdict, check_stages, varied_feeds
from bevel.tools.rows import prove

Shapes = Mapping[str, Sequence[int | str]]


class Check(NamedTuple):
    """How to compare a result with its source. `given` has real data for some inputs."""

    given: Feeds | None = None
    threads: int | None = None
    tolerance: float | None = None


class Outcome(NamedTuple):
    """`proofs` says what was shown of each freed size."""

    models: Sequence[Model]
    verdict: Verdict | None
    proofs: Sequence[str] = ()


def convert(
    model: Model | Source,
    *,
    opset: int | None = None,
    shapes: Shapes | None = None,
    widen_float16: bool = False,
    check: bool = True,
) -> Model:
    """A new model of another opset, with float32 for float16, or with other dims for its inputs.

    In `shapes`, a name frees a fixed dim. With `check`, a result that differs is refused.
    """
    how = Check() if check else None
    return converted(_model(model), opset, shapes, widen_float16, how).models[0]


def split(model: Model | Source, at: Names, *, check: bool = True) -> tuple[Model, Model]:
    """Two stages. The first computes the values `at`, and gives just what the second takes."""
    first, second = in_stages(_model(model), at, Check() if check else None).models
    return first, second


def join(
    first: Model | Source,
    second: Model | Source,
    connect: Mapping[str, str] | None = None,
    *,
    check: bool = True,
) -> Model:
    """One model, in which outputs of `first` feed the inputs of `second` that `connect` names.

    Without it, equal names connect. All that is not connected stays an input or an output.
    """
    return as_one(_model(first), _model(second), connect, Check() if check else None).models[0]


@whole_imports()
def converted(
    model: Model,
    opset: int | None,
    shapes: Shapes | None,
    widen_float16: bool,
    check: Check | None,
    format: str | None = None,
) -> Outcome:
    result = model.copy()
    if opset is not None:
        from bevel.passes.surgery.opsets import with_opset

        result = with_opset(result, opset)
    if widen_float16:
        widen(result)
    if shapes is not None and not isinstance(shapes, Mapping):
        raise BevelError("shapes must map the inputs' names to lists of sizes and names")
    sizes = free(result, shapes) if shapes else {}
    result.format = format or result.format
    if check is None:
        return Outcome([result], None)
    usual = result.copy()
    for value in usual.graph.inputs:
        value.type = value.type.with_sizes(sizes)
    verdict = _verdict([Stage(model)], [Stage(result)], usual, check)
    return Outcome(
        [result],
        verdict,
        prove(model, result, sizes, check.threads, check.tolerance) if sizes else (),
    )


@whole_imports()
def in_stages(model: Model, at: Names, check: Check | None) -> Outcome:
    parts = stages(model, at)
    return Outcome(parts, check and _verdict([Stage(model)], list(map(Stage, parts)), model, check))


@whole_imports()
def as_one(
    first: Model, second: Model, connect: Mapping[str, str] | None, check: Check | None
) -> Outcome:
    model, ours, theirs = joined(first, second, connect)
    parts = [Stage(first, ours, ours), Stage(second, theirs, theirs)]
    return Outcome([model], check and _verdict(parts, [Stage(model)], model, check))


def _verdict(source: Sequence[Stage], result: Sequence[Stage], fed: Model, check: Check) -> Verdict:
    try:
        feeds = varied_feeds(fed, check.given)
        return check_stages(source, result, feeds, check.threads, check.tolerance)
    except BevelError as error:
        raise BevelError(f"the result is not like its source: {error}") from None


def _model(model: Model | Source) -> Model:
    return model if isinstance(model, Model) else load(model)
