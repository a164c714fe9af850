from bevel.tools.peers import Engine
from bevel.tools.timing import time_in_turn


def test_engines_take_turns_and_each_pass_runs_every_feed():
    calls = []
    engines = [Engine(name, lambda feed, name=name: calls.append(name + feed)) for name in "ab"]
    times = time_in_turn(engines, ["1", "2"], seconds=0, rounds=2, pause=0)
    assert calls == ["a1", "a2", "b1", "b2"] * 2
    assert {name: latency.runs for name, latency in times.items()} == {"a": 2, "b": 2}
