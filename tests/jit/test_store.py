import os
import time

import pytest

from bevel.jit import store

A, B, C = (letter * 32 for letter in "abc")


@pytest.fixture(autouse=True)
def objects(tmp_path, monkeypatch):
    monkeypatch.setenv("BEVEL_CACHE_DIR", str(tmp_path / "cache"))
    return store.folder("objects")


def make_older(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def test_an_entry_is_read_only_whole_and_under_its_own_name(objects):
    store.write("objects", A, b"code")
    assert store.read("objects", A) == b"code"
    (objects / B).write_bytes((objects / A).read_bytes())
    (objects / A).write_bytes((objects / A).read_bytes()[:-1])
    assert [store.read("objects", name) for name in (A, B, C)] == [None] * 3


def test_a_folder_that_others_can_write_to_is_not_used(objects):
    assert objects.stat().st_mode & 0o777 == 0o700
    store.write("objects", A, b"code")
    objects.chmod(0o777)
    store.write("objects", B, b"code")
    assert store.read("objects", A) is None
    assert not (objects / B).exists()


def test_the_entries_used_longest_ago_go_first(objects, monkeypatch):
    for name, age in [(A, 200), (B, 300), (C, 100)]:
        store.write("objects", name, bytes(1000))
        make_older(objects / name, age)
    monkeypatch.setenv("BEVEL_MAX_CACHE_BYTES", "2500")
    store.trim()
    assert sorted(path.name for path in objects.iterdir()) == [A, C]


def test_what_a_killed_writer_left_is_removed_once_it_is_old(objects):
    drafts = [objects / f".bevel-{name[:16]}.part" for name in (A, B)]
    for draft in drafts:
        draft.write_bytes(b"half")
    make_older(drafts[0], 7200)
    store.trim()
    assert list(objects.iterdir()) == drafts[1:]


def test_small_entries_never_overrun_the_limit(objects, monkeypatch):
    monkeypatch.setenv("BEVEL_MAX_CACHE_BYTES", "20000")
    for number in range(100):
        store.write("objects", f"{number:032x}", bytes(900))
        assert sum(p.stat().st_size for p in objects.parent.rglob("*") if p.is_file()) <= 20000
    assert len(store.entries()) > 15
