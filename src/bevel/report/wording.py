"""The phrases that the text and the page share."""

from collections.abc import Iterator, Mapping, Sequence

from bevel.graph import Origin
from bevel.program.variants import PlannedFallback
from bevel.report.plan import (
    Plan,
    PlannedArena,
    PlannedCopy,
    PlannedKernel,
    PlannedPartition,
    Segment,
    numbered,
)


def node_names(origins: Sequence[Origin]) -> list[str]:
    return [origin.name or f"{origin.op} #{origin.id}" for origin in origins]


def few_names(origins: Sequence[Origin]) -> str:
    names = node_names(origins)
    if len(names) <= 2:
        return ", ".join(names)
    return f"{names[0]} ... {names[-1]} ({len(names)} nodes)"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def exact_bytes(count: int | None) -> str:
    return "? bytes (depends on data)" if count is None else counted(count, "byte")


def scaled(count: float, unit: str) -> str:
    power = sum(count >= 999.5 * 1000**step for step in range(4))
    return f"{count / 1000**power:.3g} {('', 'k', 'M', 'G', 'T')[power]}{unit}"


def shape_list(shapes: Mapping[str, tuple[int | None, ...] | None]) -> str:
    def dims(shape: tuple[int | None, ...] | None) -> str:
        return "..." if shape is None else ", ".join("?" if n is None else str(n) for n in shape)

    return ", ".join(f"{name} [{dims(shape)}]" for name, shape in shapes.items()) or "none"


def segment_title(number: str, segment: Segment) -> str:
    notes = ["the first trip of a loop"] if "." in number else []
    if segment.depth:
        notes.append(f"stage {segment.depth + 1}, planned once the stage before it has run")
    if segment.conditions:
        notes.append(f"if {' and '.join(segment.conditions)}")
    return f"segment {number}" + (f": {'; '.join(notes)}" if notes else "")


def partition_contents(partition: PlannedPartition) -> str:
    kernels, nodes = (
        counted(len(partition.kernels), "kernel"),
        counted(len(partition.origins), "node"),
    )
    return f"{kernels} from {nodes}, {scaled(partition.weight_bytes, 'B')} of weights"


def kernel_and_work(kernel: PlannedKernel) -> tuple[str, str]:
    name = kernel.name + (" (once a shape)" if kernel.once_per_shape else "")
    if kernel.flops is None:
        return name, "? FLOP"
    return name, scaled(kernel.flops, "FLOP") if kernel.flops else ""


def arena_title(arena: PlannedArena) -> str:
    bound = "" if arena.lower_bound is None else f"; lower bound {arena.lower_bound:,}"
    return f"arena on {arena.memory}: {exact_bytes(arena.bytes)}{bound}"


def copy_title(copy: PlannedCopy) -> str:
    return f"copy {copy.value} from {copy.source} to {copy.target}, {exact_bytes(copy.bytes)}"


def caveats(plan: Plan) -> Iterator[str]:
    if plan.depends_on_data:
        yield "A size shown as ? depends on data. The totals leave such sizes out."
    if any(segment.conditions for _, segment in numbered(plan.segments)):
        yield "Work, copies and weights count every segment, though a run takes only some."


def grouped_fallbacks(plan: Plan) -> dict[tuple[str, str, str], list[Origin]]:
    """The nodes for each (operator, backend that took it, reasons)."""
    groups: dict[tuple[str, str, str], dict[Origin, None]] = {}
    for fallback in plan.fallbacks:
        key = fallback.op, fallback.backend, _reasons(fallback)
        groups.setdefault(key, {}).update(dict.fromkeys(fallback.origins))
    return {key: list(origins) for key, origins in groups.items()}


def _reasons(fallback: PlannedFallback) -> str:
    return "; ".join(f"{name}: {why}" for name, why in fallback.reasons)
