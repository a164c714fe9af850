"""Compiling ahead all the variants that a session would compile as feeds came."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from bevel.backends import Options
from bevel.backends.cpu.backend import CpuBackend
from bevel.compiler.driver import Compiler
from bevel.dims import Expr, Undecided, symbols_of
from bevel.errors import BevelError, quoted
from bevel.export.probes import Probes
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
    specs = [open_spec(value.type) for value in program.graph.inputs]
    usual, doubts = _ways_through(program, specs)
    if found := [each for variant in usual for each in obstacles(program, variant, specs)]:
        raise refusal(found)
    if needed := [doubt.args[0] for doubt in doubts if isinstance(doubt.args[0], Expr)]:
        raise BevelError(
            f"the model can be compiled only for a given value of {needed[0]}; {_FREEZE}"
        )
    program.variants = tuple(usual)
    _add_special_variants(program)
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


def _add_special_variants(program: Program) -> None:
    """The search goes on from each shape that got one. A shape that gets none stays an error."""
    probes = Probes(program)
    points = [probes.usual_point()]
    tried: list[list[Spec | None]] = []
    for point, specs in chain.from_iterable(map(probes.near, points)):
        if specs in tried:
            continue
        if len(tried) == _MOST_PROBES:
            return
        tried.append(specs)
        with suppress(BevelError):
            for variant in _ways_through(program, specs)[0]:
                if variant not in program.variants and not any(obstacles(program, variant)):
                    program.variants += (variant,)
                    points.append(point)
