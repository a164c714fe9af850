"""The long mutation run, in child processes, so that a crash or a hang is found and survived.

python -m tests.mutation log.jsonl [--count 100000]    goes on from where the log ends (Linux)
python -m tests.mutation --only 1234                   one mutant, with its traceback
"""

import argparse
import json
import logging
import os
import resource
import signal
import subprocess
import sys
import traceback
import warnings
from collections import Counter
from pathlib import Path

import bevel
from tests.mutation.trial import LIMITS, describe, try_mutant

BATCH, MOST_SECONDS, MOST_MEMORY = 2000, 10, 4 << 30


def work(log, numbers):
    """Logs a line for each mutant. One that overruns gets a Ctrl-C, and is killed if it goes on."""
    os.environ.update(LIMITS)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY, MOST_MEMORY))
    signal.signal(signal.SIGPROF, signal.default_int_handler)
    for number in numbers:
        kind, seed, *_ = describe(number)
        record = {"number": number, "kind": kind, "seed": seed}
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
        signal.setitimer(signal.ITIMER_VIRTUAL, 2 * MOST_SECONDS)
        try:
            record["outcome"] = try_mutant(number)
        except (Exception, KeyboardInterrupt) as error:
            if log is None:
                raise
            record |= {"outcome": "fault", "fault": f"{type(error).__name__} in {place_of(error)}"}
        if log is None:
            print(record)
        else:
            append(log, record)


def place_of(error):
    """The last of Bevel's own functions that the error came through."""
    package, frames = bevel.__path__[0], traceback.extract_tb(error.__traceback__)
    last = next((f for f in reversed(frames) if f.filename.startswith(package)), frames[-1])
    return f"{os.path.relpath(last.filename, package)}:{last.name}"


def append(log, record):
    with open(log, "a") as file:
        print(json.dumps(record), file=file)


def read(log):
    return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


def supervise(log, count):
    while (done := len(read(log))) < count:
        numbers = map(str, range(done, min(done + BATCH, count)))
        child = subprocess.run([sys.executable, "-m", __package__, log, "--only", *numbers])
        if child.returncode > 0:
            sys.exit("a child could not start")
        if child.returncode < 0:
            fault = signal.Signals(-child.returncode).name
            append(log, {"number": len(read(log)), "outcome": "fault", "fault": fault})


def summarize(records):
    outcomes = Counter((record.get("kind", ""), record["outcome"]) for record in records)
    for (kind, outcome), count in sorted(outcomes.items()):
        print(f"{count:7,}  {kind:7}{outcome}")
    faults = {}
    for record in records:
        if "fault" in record:
            faults.setdefault(record["fault"], []).append(record["number"])
    for fault, numbers in faults.items():
        print(f"{len(numbers):7,}  {fault}: {' '.join(map(str, numbers[-3:]))}")
    return bool(faults)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("log", type=Path, nargs="?")
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--only", type=int, nargs="+", metavar="NUMBER")
    args = parser.parse_args()
    if args.only:
        work(args.log, args.only)
    elif args.log:
        supervise(args.log, args.count)
        sys.exit(summarize(read(args.log)))
    else:
        parser.error("give a log file, or --only")
