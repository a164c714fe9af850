"""The page, as headless Chromium lays it out."""

import html
import json
import re
import subprocess

import pytest

import bevel
from tests.support import random_floats
from tests.support.devices import Device, SealedMemory

AWKWARD = "</title></svg><script>document.title = 'ran'</script><img src=x> & \x1b"
# The page allows no script, so another page frames it and measures it.
MEASURE = """
<iframe src="page.html" style="width: 900px; height: 3000px"></iframe><pre></pre>
<script>
onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  const boxes = svg => [...svg.querySelectorAll(".buffer")].map(x => x.getBoundingClientRect());
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title,
    text: page.body.textContent,
    active: all("script, img, link, [src], [href]").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    partitions: all(".partition").map(x => getComputedStyle(x).borderLeftColor),
    names: all(".name").map(x => x.textContent),
    copies: all(".copy").length,
    timed: all(".timing").map(x => x.getBoundingClientRect().width),
    maps: all("svg:has(.buffer)").map(svg => [svg.getBoundingClientRect(), boxes(svg)]),
  });
};
</script>
"""


@pytest.fixture(scope="module")
def shown(needs, tmp_path_factory):
    needs("chromium")
    folder = tmp_path_factory.mktemp("page")
    graph = bevel.Graph()
    x = first = graph.add_input(AWKWARD, "float32", (64, 64))
    for _ in range(3):
        x = graph.add("MatMul", x, random_floats(64, 64), name=AWKWARD).output
        x = graph.add("Add", graph.add("Softmax", x).output, first).output
    graph.add_output(x)
    backends = [Device("gpu", SealedMemory("card"), lacking={"Softmax"}), "reference"]
    session = bevel.Session(bevel.Model(graph), backends=backends)
    profile = session.profile({AWKWARD: random_floats(64, 64)}, runs=1)
    profile.write_html(folder / "page.html", AWKWARD)
    (folder / "measure.html").write_text(MEASURE)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    flags += ["--allow-file-access-from-files", f"--user-data-dir={folder / 'browser'}"]
    command = ["chromium", *flags, "--dump-dom", (folder / "measure.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    return profile, json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom)[1]))


def test_names_stay_text_and_nothing_is_loaded(shown):
    _, page = shown
    assert page["title"] == AWKWARD.replace("\x1b", r"\x1b")
    assert page["active"] == 0
    assert page["overflow"] == 0


def test_it_has_every_partition_copy_and_reason(shown):
    profile, page = shown
    backends = [partition.backend for partition in profile.plan.partitions]
    assert len(set(zip(backends, page["partitions"], strict=True))) == 2
    assert len(set(page["partitions"])) == 2
    assert page["copies"] == len(profile.plan.copies)
    assert "gpu: it lacks Softmax" in page["text"]


def test_each_arena_is_drawn_to_scale(shown):
    profile, page = shown
    for arena, (frame, boxes) in zip(profile.plan.segments[0].arenas, page["maps"], strict=True):
        scale = boxes[0]["height"] / arena.buffers[0].bytes
        floor = max(box["bottom"] for box in boxes)
        assert scale * arena.bytes > 100
        for buffer, box in zip(arena.buffers, boxes, strict=True):
            assert floor - box["bottom"] == pytest.approx(buffer.offset * scale, abs=1)
            assert frame["left"] <= box["left"] < box["right"] <= frame["right"]
            assert frame["top"] <= box["top"] < box["bottom"] <= frame["bottom"]


def test_the_timeline_shows_each_kernels_share(shown):
    profile, page = shown
    shares = [width / sum(page["timed"]) for width in page["timed"]]
    assert shares == pytest.approx([t.seconds / profile.seconds for t in profile.timings], abs=0.01)


def test_the_boxes_of_an_arena_are_labelled(shown):
    _, page = shown
    assert len(page["names"]) == sum(len(boxes) for _, boxes in page["maps"])
    assert any(name.endswith(", 16.4 kB") for name in page["names"])
