"""The dot-product instructions, which this machine may lack, are the ones that get compiled."""

import re
from dataclasses import replace

import numpy as np
import pytest

from bevel.jit import pipeline
from bevel.jit.dot import dot, factors_for
from bevel.jit.kernel import Kernel
from bevel.jit.lookup import lookup, lookup_lanes
from bevel.jit.memory import Pointer
from bevel.jit.target import TARGETS
from bevel.jit.values import I8, I16, I32, U8


def assembly(target, body, dtype):
    k = Kernel(target)
    body(k, *(Pointer(k.function, k.function.parameter("ptr"), dtype) for _ in range(3)))
    return pipeline.machine(target).emit_assembly(pipeline.optimized(k.function.text(), target))


@pytest.mark.parametrize(
    ("name", "features", "largest", "inputs", "instruction"),
    [
        ("avx512", {"avx512vnni"}, 127, U8, r"vpdpbusd\s+\(%rdx\), %zmm"),
        ("avx2", {"avxvnni"}, 127, U8, r"\{vex\}\s+vpdpbusd\s+\(%rdx\), %ymm"),
        ("avx512", {"avx512vnni"}, 255, I16, "vpdpwssd|vpmaddwd"),
        ("avx2", {"avxvnni"}, 255, I16, "vpdpwssd|vpmaddwd"),
        ("neon", {"dotprod"}, 127, I8, "sdot"),
        ("neon", set(), 127, I8, r"addp\s.*\.8h(?s:.*)sadalp"),
        ("neon", set(), 128, I16, r"addp\s.*\.4s"),
        ("avx2", set(), 64, U8, r"vpmaddubsw\s+\(%rdx\)"),
        ("baseline", set(), 65, I16, "pmaddwd"),
    ],
)
def test_each_processor_gets_its_instruction(name, features, largest, inputs, instruction):
    """On x86 the operand in memory is the signed one, so that must be the weights, in RDX."""
    target = replace(TARGETS[name], features=TARGETS[name].features | features)
    factors = factors_for(target, np.array([-largest, largest]))

    def body(k, sums, x, w):
        sums.store(dot(*(pointer.load(k.lanes) for pointer in (sums, x, w)), factors))

    assert factors.inputs == inputs
    assert re.search(instruction, assembly(target, body, I32))


def test_arm_looks_bytes_up_with_tbl():
    def body(k, table, x, out):
        out.store(lookup(table, x.load(lookup_lanes(k.target))))

    assert "tbl" in assembly(TARGETS["neon"], body, U8)
