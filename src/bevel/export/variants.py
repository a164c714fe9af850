"""Compiling ahead all the variants that a session would compile as feeds came."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from bevel.backends import Options
from bevel.backends.cpu.backend import CpuBackend
from bevel.compiler.driver import Compiler
from bevel.dims import Expr, Undecided, substitute, symbols_of
from bevel.dims.expr import terms
from bevel.errors import BevelError, quoted
from bevel.export.refusals import Elsewhere, obstacles, refusal
from bevel.graph import Model, TensorType
from bevel.jit.target import Target
from bevel.passes.optimize.boundary import freeze
from bevel.program.context import Context
from bevel.program.entry import Entry
from bevel.program.feeds import port_of
from bevel.program.signature import Spec, open_spec
from bevel.program.variables import Variable, updated_variables
from bevel.program.variants import Program, Variant
from bevel.runtime.cache.freezing import Frozen

_MOST_VARIANTS = 32
_MOST_PROBES = 32
_USUAL_SIZES = (64, 256, 1024, 16, 4096, 2, 1)
_UNUSUAL_SIZES = (1, 0, 1 << 16)
_FREEZE = "freeze the shapes with --shape"


@dataclass
class Compilation:
    """`inputs` and `outputs` are the caller's. `entry` also has those that carry `variables`.

    The first `usual_count` of the variants are for usual sizes, and the rest for special ones.
    """

    entry: Entry
    inputs: dict[str, TensorType]
    outputs: tuple[str, ...]
    variables: dict[str, Variable]
    variants: Sequence[Variant]
    usual_count: int

    @property
    def is_frozen(self) -> bool:
        return not any(symbols_of(type.shape or ()) for type in self.inputs.values())

    def output_types(self, name: str) -> list[TensorType]:
        """In each variant."""
        position = self.entry.outputs.index(name)
        return [variant.result_types[position] for variant in self.variants]


def compile_model(model: Model, target: Target, shapes: Mapping[str, Sequence[int]]) -> Compilation:
    def open_compiler(context: Context) -> Compiler:
        cpu = CpuBackend(Options(weights=context.weights), target)
        return Compiler(context, [cpu, Elsewhere()], {}, Frozen)

    context = Context(open_compiler)
    with context.compiling():
        graph = context.compiler.take(model)
        freeze(graph, shapes)
        inputs = {value.name: value.type for value in graph.inputs if value.data is None}
        for name, type in inputs.items():
            _check_input(name, type)
        outputs, variables = tuple(value.name for value in graph.outputs), updated_variables(graph)
        wanted = tuple(dict.fromkeys([*outputs, *(each.final for each in variables.values())]))
        ports = list(map(port_of, graph.inputs))
        entry = context.compiler.entry(graph, ports, wanted if variables else None, variables)
        usual_count = _compile_variants(entry.program)
    compiled = Compilation(entry, inputs, outputs, variables, entry.program.variants, usual_count)
    _check_outputs(compiled)
    return compiled


def _check_input(name: str, type: TensorType) -> None:
    if type.container or type.dtype is None or type.dtype.kind in "OSU":
        raise BevelError(f"input {quoted(name)} is {type}, and C can pass only tensors of numbers")
    if type.shape is None:
        raise BevelError(f"the model does not state the rank of input {quoted(name)}; {_FREEZE}")


def _check_outputs(compiled: Compilation) -> None:
    for name in compiled.outputs:
        types = compiled.output_types(name)
        if any(
            t.dtype is None or t.dtype.kind in "OSU" or t.dtype != types[0].dtype for t in types
        ):
            raise BevelError(f"output {quoted(name)} is not a tensor of one type of number")
    for name, variable in compiled.variables.items():
        if any(t.shape != variable.first.shape for t in compiled.output_types(variable.final)):
            raise BevelError(f"the variable {quoted(name)} changes its shape from run to run")


def _compile_variants(program: Program) -> int:
    """Gives how many of the program's variants are for usual sizes."""
    types = [value.type for value in program.graph.inputs]
    specs = list(map(open_spec, types))
    usual, doubts = _ways_through(program, specs)
    if found := [each for variant in usual for each in obstacles(program, variant, specs)]:
        raise refusal(found)
    if needed := [doubt.args[0] for doubt in doubts if isinstance(doubt.args[0], Expr)]:
        raise BevelError(
            f"the model can be compiled only for a given value of {needed[0]}; {_FREEZE}"
        )
    program.variants = tuple(usual)
    _probe(program, types)
    if not program.variants:
        raise BevelError(str(doubts[0]))
    return len(usual) or len(program.variants)


def _ways_through(
    program: Program, specs: Sequence[Spec | None]
) -> tuple[list[Variant], list[Exception]]:
    """A variant for each way through the open branches, and why any way has none."""
    variants: list[Variant] = []
    doubts: list[Exception] = []
    paths: list[list[bool]] = [[]]
    while paths:
        if len(variants) + len(doubts) == _MOST_VARIANTS:
            raise BevelError(f"its branches make over {_MOST_VARIANTS} ways through it; {_FREEZE}")
        choices = paths.pop(0)
        fixed = len(choices)
        try:
            variants.append(program.context.compiler.variant(program, specs, {}, choices))
        except (BevelError, Undecided) as doubt:
            doubts.append(doubt)
        paths += [[*choices[:depth], False] for depth in range(fixed, len(choices))]
    return variants, doubts


def _probe(program: Program, types: Sequence[TensorType]) -> None:
    """Adds variants for feeds that are valid but miss a guard, such as those with a dim of 1."""
    names = sorted(symbols_of(dim for type in types for dim in type.shape or ()))
    points = (dict.fromkeys(names, size) for size in _USUAL_SIZES)
    start = next((p for p in points if _is_served(program, _specs(types, p))), None)
    pending = [start or dict.fromkeys(names, _USUAL_SIZES[0])]
    tried: list[list[Spec | None]] = []
    while pending:
        for point, specs in _neighbours(program, types, pending.pop(0)):
            if specs in tried or _is_served(program, specs) or _is_misfit(program, point):
                continue
            if len(tried) == _MOST_PROBES:
                return
            tried.append(specs)
            with suppress(BevelError):
                for variant in _ways_through(program, specs)[0]:
                    if variant not in program.variants and not any(obstacles(program, variant)):
                        program.variants += (variant,)
                        pending.append(point)


def _neighbours(
    program: Program, types: Sequence[TensorType], point: dict[str, int]
) -> Iterator[tuple[dict[str, int], list[Spec | None]]]:
    """Feeds in which one dim is unusual, or a set of dims that the guards hold equal."""
    sets = {name: {name} for name in point}
    for guard in (guard for variant in program.variants[:1] for guard in variant.signature.guards):
        if _ties_inputs(guard) and guard.symbols <= point.keys():
            joined = set().union(*(sets[name] for name in guard.symbols))
            sets.update(dict.fromkeys(joined, joined))
    for size in _UNUSUAL_SIZES:
        for names in (*sets.values(), *({name} for name in point if size == 1)):
            changed = point | dict.fromkeys(names, size)
            yield changed, _specs(types, changed)
    # Files also give one name to dims that need not be equal.
    for name in point:
        yield point, _specs(types, point, parted=name)


def _specs(types: Sequence[TensorType], point: dict[str, int], parted: str = "") -> list[Any]:
    """Each dim that has the name `parted` gets a size of its own."""
    sizes = dict(point)

    def size_of(dim: Any) -> Any:
        size = substitute(dim, sizes)
        if parted in symbols_of([dim]):
            sizes[parted] += _USUAL_SIZES[0]
        return size

    return [Spec(type.dtype, tuple(map(size_of, type.shape or ()))) for type in types if type.dtype]


def _is_served(program: Program, specs: Sequence[Spec | None]) -> bool:
    return program.has_variants_for(specs, {})


def _is_misfit(program: Program, point: dict[str, int]) -> bool:
    """Whether two computed sizes that must meet do not. They could do so only by broadcasting."""
    guards = (guard for variant in program.variants[:1] for guard in variant.signature.guards)
    return any(
        guard.op == "zero" and not _ties_inputs(guard) and substitute(guard, point) == 0
        for guard in guards
        if guard not in program.variants[0].branches
    )


def _ties_inputs(guard: Expr) -> bool:
    """Whether it says that a dim equals another, or a number."""
    if guard.op != "zero":
        return False
    parts = {m: c for m, c in terms(guard.args[0]).items() if m}
    is_plain = all(len(m) == 1 and m[0].op == "symbol" for m in parts)
    return is_plain and sorted(parts.values()) in ([1], [-1, 1])
