"""Each way of multiplying codes by bytes is exact, and compiles to its processor's instruction."""

import re
from dataclasses import replace

import numpy as np
import pytest

from bevel.jit.code_dot import CodeDot
from bevel.jit.target import TARGETS, host_target
from bevel.jit.values import I32
from tests.jit.support import call
from tests.jit.test_dot import assembly


def eight_words(k, out, x, codes, *, dot):
    partial = None
    for start in range(0, 8 * k.lanes, k.lanes):
        word = dot.prepared((codes + start).load(k.lanes))
        partial = dot.add(partial, (x + start).load(k.lanes), word)
    out.store(dot.total(partial))


@pytest.mark.parametrize(
    ("name", "features", "bits", "instruction"),
    [
        ("avx512", {"avx512vnni"}, 8, r"vpdpbusd.*%zmm"),
        ("avx512", set(), 8, r"vpmaddubsw.*%zmm"),
        ("avx2", {"avxvnni"}, 4, r"\{vex\}\s+vpdpbusd"),
        ("neon", {"dotprod"}, 8, "sdot"),
        ("neon", set(), 4, "smlal2"),
    ],
)
def test_each_processor_gets_its_instruction(name, features, bits, instruction):
    target = replace(TARGETS[name], features=TARGETS[name].features | features)
    dot = CodeDot.of(target, bits)
    assert re.search(instruction, assembly(target, lambda *a: eight_words(*a, dot=dot), I32))


@pytest.mark.parametrize(("bits", "offset"), [(4, 0), (8, 128)])
def test_the_form_for_arm_without_sdot_is_exact(bits, offset):
    """It names no instruction, so any processor can run it."""
    random, target = np.random.default_rng(0), replace(host_target(), lanes=4)
    x = random.integers(-127, 128, (8, 4, 4), np.int8)
    codes = random.integers(0, 2**bits, (8, 4, 4), np.uint8)
    x[:, 0], codes[:, 0], x[:, 1], codes[:, 1] = 127, 2**bits - 1, -127, 0
    out = np.empty(4, I32)
    call(target, eight_words, out, x.view(I32), codes.view(I32), dot=CodeDot("singles", offset))
    np.testing.assert_array_equal(out, (x * (codes.astype(I32) - offset)).sum((0, 2)))
