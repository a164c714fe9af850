"""How time and working memory grow with the batch and the image side, beside the work."""

from collections.abc import Iterator

import bevel
from benchmarks import feeds
from benchmarks.settings import Row, Settings
from bevel.tools.peers import Engine
from bevel.tools.timing import time_in_turn

COLUMNS = {
    "workload": "Workload",
    "change": "Change",
    "threads": "Threads",
    "work_ratio": "FLOPs",
    "time_ratio": "Time",
    "arena_ratio": "Arena",
}


def pictures(batch: int) -> feeds.Feeds:
    return feeds.image("pixel_values", batch, 3, 224, 224)


CASES = [
    ("minilm-1x128", "batch 1 to 10", lambda batch: feeds.minilm(batch, 128), (1, 10)),
    ("resnet50", "batch 1 to 10", pictures, (1, 10)),
    ("ocr-det", "side 320 to 1280", lambda side: feeds.page(1, side), (320, 1280)),
]


def measure(settings: Settings) -> Iterator[Row]:
    for name, change, make_feeds, sizes in CASES:
        for threads in settings.threads if name in settings.names else ():
            session = bevel.Session(settings.path(name), threads=threads, backends=["cpu"])
            small, large = (costs(session, make_feeds(size), settings) for size in sizes)
            ratios = {f"{cost}_ratio": large[cost] / small[cost] for cost in small}
            yield {"workload": name, "change": change, "threads": threads, **ratios}


def costs(session: bevel.Session, feed: feeds.Feeds, settings: Settings) -> dict[str, float]:
    profile = session.profile(feed, runs=1)
    times = time_in_turn([Engine("bevel", session.run)], [feed], settings.seconds, settings.rounds)
    return {
        "work": sum(timing.flops for timing in profile.timings),
        "time": times["bevel"].median_ms,
        "arena": profile.plan.arena_bytes,
    }
