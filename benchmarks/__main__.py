"""Times Bevel against its peers and prints Markdown tables. A wrong output gives exit status 1."""

import argparse
import fnmatch
import json
import sys
from pathlib import Path

from benchmarks import (
    exported,
    generate,
    memory,
    new_length,
    operators,
    quantize,
    report,
    scaling,
    speed,
    startup,
)
from benchmarks.settings import Row, Settings
from benchmarks.workloads import WORKLOADS

MODES = {
    "speed": speed,
    "startup": startup,
    "new-length": new_length,
    "scaling": scaling,
    "memory": memory,
    "generate": generate,
    "operators": operators,
    "export": exported,
    "quantize": quantize,
}


def words(text: str) -> list[str]:
    return text.split(",")


def numbers(text: str) -> list[int]:
    return [int(word) for word in words(text)]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help=f"workloads or globs, of: {', '.join(WORKLOADS)}")
    add("--mode", choices=MODES, action="append", help="what to measure (speed); may be repeated")
    add("--threads", type=numbers, default=[1], help="thread counts, such as 1,2 (1)")
    add("--seconds", type=float, default=Settings.seconds, help="for each engine and row (1.5)")
    add("--rounds", type=int, default=Settings.rounds, help="turns that each engine takes (5)")
    add("--precision", choices=["float32", "bfloat16"], default="float32")
    add("--peers", type=words, help="time only these peers, such as openvino")
    add("--tiny", type=Path, metavar="FOLDER", help="holds MLPerf Tiny's .tflite files")
    add("--decoder", type=Path, metavar="FOLDER", help="for generate, in place of SmolLM2")
    add("--operators", type=words, default=[], help="for operators: names or globs, such as Top*")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    return parser


def choose_workloads(patterns: list[str], tiny: Path | None) -> list[str]:
    for pattern in patterns:
        if not fnmatch.filter(WORKLOADS, pattern):
            sys.exit(f"no workload is named {pattern!r}; they are {', '.join(WORKLOADS)}")
    chosen = [n for n in WORKLOADS if any(fnmatch.fnmatch(n, p) for p in patterns)]
    chosen = chosen or [name for name, workload in WORKLOADS.items() if workload.by_default]
    left_out = [name for name in chosen if WORKLOADS[name].is_tiny and tiny is None]
    if left_out:
        print(f"Leaving out {', '.join(left_out)}: no --tiny FOLDER was given", file=sys.stderr)
    return [name for name in chosen if name not in left_out]


def print_table(mode: str, settings: Settings) -> list[Row]:
    columns, rows = MODES[mode].COLUMNS, []
    print(f"\n{report.header(columns)}", flush=True)
    for row in MODES[mode].measure(settings):
        print(report.row_line(columns, row), flush=True)
        rows.append(row)
    if mode == "speed":
        print("", *report.geometric_means(rows), sep="\n")
    elif mode == "startup":
        print("", *startup.summary(rows), sep="\n")
    elif mode == "operators":
        print("", *operators.summary(rows), sep="\n")
    return rows


def main(arguments: list[str] | None = None) -> int:
    args = make_parser().parse_args(arguments)
    names = choose_workloads(args.names, args.tiny)
    settings = Settings(
        names,
        args.threads,
        args.seconds,
        args.rounds,
        args.precision,
        args.tiny,
        args.peers,
        args.decoder,
        args.operators,
    )
    machine = report.describe_machine()
    print(", ".join(f"{key} {value}" for key, value in machine.items()))
    tables = {mode: print_table(mode, settings) for mode in args.mode or ["speed"]}
    if args.json:
        args.json.write_text(json.dumps({"machine": machine, **tables}, indent=1) + "\n")
    return 0 if all(row.get("passed", True) for rows in tables.values() for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
