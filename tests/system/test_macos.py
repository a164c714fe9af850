"""What Bevel makes of macOS's answers, here those of a machine with cores of two kinds."""

import os
import sys

import pytest

from bevel.system import caches, cores, features, macos, storage

ANSWERS = {
    "hw.physicalcpu": 8,
    "hw.l1dcachesize": 64 << 10,
    "hw.l2cachesize": 4 << 20,
    "hw.perflevel0.physicalcpu": 4,
    "hw.perflevel0.l1dcachesize": 128 << 10,
    "hw.perflevel0.l2cachesize": 12 << 20,
    "hw.perflevel0.cpusperl2": 4,
    "hw.optional.arm.FEAT_DotProd": 1,
}


@pytest.fixture(autouse=True)
def apple(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(macos, "ask", lambda name: ANSWERS.get(name, 0))
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)


def test_threads_and_blocks_are_for_the_quick_cores(tmp_path):
    assert (cores.default_threads(tmp_path), cores.most_threads(tmp_path)) == (4, 8)
    assert caches.cache_bytes(tmp_path / "absent") == {1: 128 << 10, 2: 3 << 20}


def test_the_dot_product_is_found():
    assert features.arm_features() == {"neon", "dotprod"}


def test_a_files_times_are_not_trusted():
    with open(__file__, "rb") as file:
        assert not storage.watch_for_writes(file.fileno())
