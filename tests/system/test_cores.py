import os

import pytest

from bevel.system.cores import default_threads, most_threads


@pytest.fixture(autouse=True)
def eight_processors(monkeypatch):
    # Numbered past any real one, so that none is another's hardware thread.
    allowed = set(range(100_000, 100_008))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: allowed, raising=False)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "10000 100000"}, 1),
        ({"cpu.max": "6400000 100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_the_default_respects_the_affinity_mask_and_the_containers_quota(files, expected, tmp_path):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    assert default_threads(tmp_path) == expected


def test_hardware_threads_of_one_core_may_all_be_asked_for(monkeypatch, tmp_path):
    monkeypatch.setattr("bevel.system.cores._physical_cores", lambda allowed: len(allowed) // 2)
    assert (default_threads(tmp_path), most_threads(tmp_path)) == (4, 8)
