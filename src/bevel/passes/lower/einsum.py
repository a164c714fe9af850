"""Einsum as Transposes, Reshapes, sums and one MatMul for each operand after the first."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bevel.dims import Dim, Facts, product
from bevel.graph import Node, Value
from bevel.passes.lower.registry import lowering
from bevel.passes.rewrite import Patch


@dataclass(frozen=True)
class _Term:
    """A value with a label for each axis."""

    value: Value
    labels: list[str]

    def size(self, labels: Sequence[str]) -> list[Dim]:
        return [self.value.shape[self.labels.index(label)] for label in labels]

    def arranged(self, patch: Patch, *groups: Sequence[str]) -> Value:
        """The value with one axis for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group]
        shape = [product(self.size(group)) for group in groups]
        return patch.reshape(patch.transpose(self.value, order), shape)


@lowering("Einsum")
def einsum(patch: Patch, *operands: Value, node: Node, facts: Facts, equation: str) -> Value:
    left, arrow, right = "".join(equation.split()).partition("->")
    inputs = [_labels(text, x.rank) for text, x in zip(left.split(","), operands, strict=True)]
    if not arrow:
        once = [c for c, count in Counter(left).items() if count == 1 and c.isalpha()]
        right = "..." + "".join(sorted(once))
    wanted = _labels(right, node.output.rank)
    terms = [_plain(patch, facts, _Term(*pair)) for pair in zip(operands, inputs, strict=True)]
    result = terms.pop(0)
    while terms:
        other = terms.pop(0)
        needed = {*wanted, *(label for term in terms for label in term.labels)}
        result = _contracted(patch, result, other, needed)
    result = _summed(patch, result, wanted)
    ordered = result.arranged(patch, *([label] for label in wanted if label in result.labels))
    return patch.reshape(ordered, node.output.shape)


def _labels(text: str, rank: int) -> list[str]:
    """The axes under an ellipsis are numbered from the right, as broadcasting aligns them."""
    before, dots, after = text.partition("...")
    hidden = rank - len(before) - len(after) if dots else 0
    return [*before, *map(str, range(hidden, 0, -1)), *after]


def _plain(patch: Patch, facts: Facts, term: _Term) -> _Term:
    """Takes the diagonal of axes that share a label, and drops those that only broadcast."""
    while twice := next((c for c, count in Counter(term.labels).items() if count > 1), None):
        first = term.labels.index(twice)
        second = term.labels.index(twice, first + 1)
        others = [axis for axis in range(term.value.rank) if axis not in (first, second)]
        square = patch.transpose(term.value, (*others, first, second))
        size = square.shape[-1]
        flat = patch.reshape(square, (*square.shape[:-2], size * size))
        diagonal = patch.add("Slice", flat, [0], [size * size], [-1], [size + 1])
        term = _Term(diagonal, [*(term.labels[axis] for axis in others), twice])
    sizes = dict(zip(term.labels, map(facts.resolve, term.value.shape), strict=True))
    kept = [label for label, size in sizes.items() if size != 1]
    return _Term(patch.reshape(term.value, [sizes[label] for label in kept]), kept)


def _summed(patch: Patch, term: _Term, needed: Collection[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    if not axes:
        return term
    total = patch.add("ReduceSum", term.value, axes, keepdims=0)
    return _Term(total, [label for label in term.labels if label in needed])


def _contracted(patch: Patch, a: _Term, b: _Term, needed: set[str]) -> _Term:
    a, b = _summed(patch, a, {*needed, *b.labels}), _summed(patch, b, {*needed, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    leading = [[label] for label in batch]
    left, right = (
        a.arranged(patch, *leading, rows, inner),
        b.arranged(patch, *leading, inner, columns),
    )
    result = patch.add("MatMul" if inner else "Mul", left, right)
    shape = (*a.size(batch + rows), *b.size(columns))
    return _Term(patch.reshape(result, shape), batch + rows + columns)
