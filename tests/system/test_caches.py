from bevel.system.caches import cache_bytes


def describe(processor, *caches):
    (processor / "topology").mkdir()
    (processor / "topology/thread_siblings").write_text("00000001,00000001\n")
    for index, fields in enumerate(caches):
        folder = processor / f"cache/index{index}"
        folder.mkdir(parents=True)
        for name, text in zip(("level", "type", "size", "shared_cpu_map"), fields, strict=False):
            (folder / name).write_text(f"{text}\n")
    return cache_bytes(processor)


def test_a_cache_is_divided_among_its_cores_but_not_their_threads(tmp_path):
    assert describe(
        tmp_path,
        (1, "Data", "48K", "00000001,00000001"),
        (1, "Instruction", "32K", "00000001,00000001"),
        (2, "Unified", "2048K", "0000000f,0000000f"),
        (3, "Unified", "32768K", "ffffffff,ffffffff"),
    ) == {1: 48 << 10, 2: 512 << 10}


def test_missing_and_absurd_sizes_are_left_out(tmp_path):
    assert describe(tmp_path, (1, "Data"), (2, "Unified", "0K", "00000001,00000001")) == {}
