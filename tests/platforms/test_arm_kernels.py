"""Each family of kernels in Arm's own instructions.

They are exported, so that only they run under qemu: Python and LLVM are many times slower there.
"""

import re
import subprocess
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest

import bevel
from benchmarks.driver import Driver, build
from tests.backends.cpu.int4.test_block_product import product_model
from tests.backends.cpu.products import test_causal_attention as causal
from tests.backends.cpu.products.test_convolution import model_of
from tests.support import assert_close, classical, onnx_bytes, random_floats, run_onnxruntime

ARM_CC, OBJDUMP, QEMU = "aarch64-linux-gnu-gcc", "aarch64-linux-gnu-objdump", "qemu-aarch64-static"
CORES = {"cortex-a53": "neon", "cortex-a76": "neon+dotprod", "max": "neon+dotprod"}


def judged(model, *feeds):
    model = model.SerializeToString() if hasattr(model, "SerializeToString") else model
    return model, [({"x": x}, run_onnxruntime(model, {"x": x})) for x in feeds]


def floats():
    model = onnx_bytes("g (float[N, 90] x) => (y) { y = MatMul(x, w) }", w=random_floats(90, 70))
    return judged(model, *(random_floats(rows, 90) for rows in (1, 5, 29)))


def integers(least):
    """The first column and the first row are the extremes, which 16-bit sums could overflow."""
    random = np.random.default_rng(0)
    x, w = random.integers(-128, 128, (29, 90)), random.integers(least, 128, (90, 64))
    x[0], w[:, 0] = -128, least
    text = "g (int8[N, 90] x) => (y) { y = MatMulInteger(x, w) }"
    rows = [x[:1], x]
    runs = [({"x": r.astype(np.int8)}, {"y": (r @ w).astype(np.int32)}) for r in rows]
    return onnx_bytes(text, w=w.astype(np.int8)), runs


def blocks(*coding):
    return judged(product_model(450, 53, *coding), *(random_floats(n, 450) for n in (1, 2, 11)))


def planar():
    attributes = "group=3, strides=[1, 2], pads=[1, 2, 0, 1]"
    model = model_of("Conv", attributes, ("N", 6, "H", "W"), (6, 2, 2, 3), outputs=6)
    return judged(model, random_floats(2, 6, 17, 67), random_floats(1, 6, 1, 3000))


def forest():
    x, trees = classical.edge_rows(), classical.random_trees("target", lambda tree: [tree % 2])
    return judged(classical.ml_model("TreeEnsembleRegressor", {"x": x}, n_targets=2, **trees), x)


def attention():
    feeds = [causal.feeds_of(7, (21, 38), new, ends) for new, ends in causal.LENGTHS]
    runs = [(feed, {"y": causal.attend(**feed, scale=0.3)}) for feed in feeds]
    return causal.model_of(feeds[0], scale=0.3), runs


CASES = {
    "float": floats,
    "int8": lambda: integers(-127),
    "int8 down to -128": lambda: integers(-128),
    "int4": lambda: blocks(4, 32, None, 4),
    "int4 of floats": lambda: blocks(4, 32, "packed", 0),
    "blocks of bytes": lambda: blocks(8, 64, "packed", 4),
    "planar": planar,
    "forest": forest,
    "causal attention": attention,
}
WITH_TILES = ["float", "int8", "int8 down to -128", "int4"]
WITH_SDOT = ["int8", "int4", "blocks of bytes"]


def ports(feed, results):
    """What a driver needs of a session."""
    inputs, outputs = (
        [SimpleNamespace(name=n, dtype=a.dtype, has_default=False) for n, a in arrays.items()]
        for arrays in (feed, results)
    )
    return SimpleNamespace(inputs=inputs, outputs=outputs)


def multiplying_loops(code):
    """The instructions of each innermost loop that multiplies a tile."""
    command = [OBJDUMP, "--disassemble", "--no-show-raw-insn", code]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    lines = {int(at, 16): text for at, text in re.findall(r"(?m)^ *([0-9a-f]+):\t(.*)", listing)}
    jumps = [at for at, text in lines.items() if re.match(r"(b|b\.\w+|[ct]bn?z|br|ret)\b", text)]
    for before, end in pairwise(jumps):
        goal = re.search(r"([0-9a-f]+) <", lines[end])
        if goal and before < (start := int(goal[1], 16)) < end:
            loop = "\n".join(lines[at] for at in range(start, end, 4))
            if len(re.findall(r"fmla|sdot|smlal|smull", loop)) >= 16:
                yield loop


@pytest.mark.parametrize(
    "name, core",
    [*((name, "cortex-a53") for name in CASES), ("int8 down to -128", "max")]
    + [(name, "cortex-a76") for name in WITH_SDOT],
)
def test_results_and_spills(name, core, needs, tmp_path):
    needs(ARM_CC, QEMU)
    model, runs = CASES[name]()
    code = bevel.export(model, tmp_path, name="net", target=CORES[core])[1]
    program = build(code, ARM_CC, ["-static", "-lm", "-pthread"])
    with Driver([QEMU, "-cpu", core, program], ports(*runs[0]), 2) as driver:
        for feed, expected in runs:
            assert_close(driver.run(feed), expected, 1e-5)
    if name in WITH_TILES:
        loops = "\n".join(multiplying_loops(code))
        assert ("sdot" in loops) == (CORES[core] == "neon+dotprod")
        assert loops and not re.findall(r".*\t[qds]\d+, .*\[(?:sp|x29)\b.*", loops)
