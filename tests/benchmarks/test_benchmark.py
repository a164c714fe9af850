import json
from xml.etree import ElementTree

import pytest

import bevel
from benchmarks import chart
from benchmarks.__main__ import main

QUICKLY = ["--seconds", "0.01", "--rounds", "1", "--peers", "onnxruntime"]


def test_the_tables_and_the_chart_show_what_was_measured(real_model, tmp_path, capsys):
    real_model("silero")
    modes = ["--mode", "speed", "--mode", "startup"]
    assert main(["silero", *modes, *QUICKLY, "--json", str(tmp_path / "results.json")]) == 0
    results = json.loads((tmp_path / "results.json").read_text())
    [speed], [startup] = results["speed"], results["startup"]
    assert speed["ratio"] == speed["peer_ms"] / speed["bevel_ms"]
    assert f"| {speed['ratio']:.2f}× |" in capsys.readouterr().out
    assert 10 < startup["bevel_mb"] < 1000
    assert startup["cold_ratio"] == startup["cold_s"] / startup["peer_s"]
    picture = ElementTree.fromstring(chart.draw(results["speed"]))
    assert {"silero", f"{speed['ratio']:.2f}"} <= {element.text for element in picture}


def test_a_wrong_output_fails_the_benchmark(real_model, monkeypatch, capsys):
    real_model("silero")
    run = bevel.Session.run

    def slightly_wrong(session, feeds):
        return {name: 1.001 * array for name, array in run(session, feeds).items()}

    monkeypatch.setattr(bevel.Session, "run", slightly_wrong)
    assert main(["silero", *QUICKLY]) == 1
    assert "WRONG OUTPUT" in capsys.readouterr().out


def test_an_unknown_workload_is_refused():
    with pytest.raises(SystemExit, match="no workload is named 'other'"):
        main(["other"])


def test_operators_are_chosen_by_name_and_checked(tmp_path, capsys):
    chosen = ["--mode", "operators", "--operators", "Flat*,If", *QUICKLY]
    assert main([*chosen, "--json", str(tmp_path / "results.json")]) == 0
    rows = json.loads((tmp_path / "results.json").read_text())["operators"]
    assert [(row["operator"], row["error"]) for row in rows] == [("Flatten", 0), ("If", 0)]
    assert "of 2 cases are slower" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="no operator is named 'Other'"):
        main(["--mode", "operators", "--operators", "Other"])


def test_an_exported_model_is_timed_against_a_session(real_model, needs, tmp_path):
    needs("cc")
    real_model("silero")
    assert main(["silero", "--mode", "export", *QUICKLY, "--json", str(tmp_path / "r.json")]) == 0
    [row] = json.loads((tmp_path / "r.json").read_text())["export"]
    assert row["ratio"] == row["session_ms"] / row["c_ms"]
    assert 20 < row["program_kb"] < 500
