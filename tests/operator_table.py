"""The manual's table of operators. `python -m tests.operator_table` writes it anew."""

from pathlib import Path

import onnx

import bevel.backends.cpu.backend  # noqa: F401  (registers the kernels)
from bevel.backends.cpu.kernels.functions import FUNCTIONS
from bevel.backends.cpu.registry import EMITTERS, INTEGERS
from bevel.ops.registry import RULES
from bevel.passes.lower.functions import KEPT_WHOLE
from bevel.passes.lower.registry import LOWERINGS

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
HEADING = "## The table\n"
PLANNED = {"Constant", "Shape", "Size", "If", "Loop", "Scan"}
LACKING = ("MaxRoiPool", "Multinomial")


def _types(op):
    dtypes = FUNCTIONS[op].dtypes if op in FUNCTIONS else EMITTERS[op].dtypes
    if dtypes is None or op == "Where":
        return "any"
    if set(dtypes) >= INTEGERS:
        return ", ".join([*sorted(d.name for d in set(dtypes) - INTEGERS), "integers"])
    return ", ".join(sorted(dtype.name for dtype in dtypes))


def _row(schema):
    op = schema.name
    if op in PLANNED:
        way, types = "plan", ""
    elif op in EMITTERS:
        is_limited = EMITTERS[op].check and op not in FUNCTIONS
        way, types = "kernel*" if is_limited else "kernel", _types(op)
    elif op in LOWERINGS:
        way, types = "lowered", ""
    elif schema.all_function_opset_versions and op not in KEPT_WHOLE:
        way, types = "function", ""
    else:
        return None
    return f"| {op} | {way} | {types} | {'yes' if op in {*RULES, *PLANNED} else ''} |"


def table():
    schemas = {s.name: s for s in onnx.defs.get_all_schemas() if not s.domain}
    rows = {name: _row(schemas[name]) for name in sorted(schemas)}
    others = ", ".join(name for name, row in rows.items() if row is None and name not in LACKING)
    lines = [
        HEADING,
        "| Operator | On `cpu` | Types of the first input | Shape rule |",
        "|---|---|---|---|",
        *filter(None, rows.values()),
        f"\nOn the `reference` backend alone: {others}.",
        f"{' and '.join(LACKING)} need the `onnxruntime` backend.\n",
    ]
    return "\n".join(lines)


def page():
    return PAGE.read_text().partition(HEADING)[0] + table()


if __name__ == "__main__":
    PAGE.write_text(page())
