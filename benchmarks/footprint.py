"""`python footprint.py JOB ARGUMENT...`: one process of the `memory` mode. It prints JSON."""

import gc
import json
import os
import sys

import numpy as np


def megabytes(field="VmRSS"):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if field in line) * 1024 / 1e6


def one_result(engine, model):
    """The peak, and what stays. A peer's process imports nothing of Bevel's."""
    feeds = {"pixel_values": np.zeros((1, 3, 224, 224), np.float32)}
    if engine == "bevel":
        import bevel

        session = bevel.Session(model, threads=1)
        session.run(feeds)
    else:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        session.run(None, feeds)
    return megabytes("VmHWM"), megabytes()


def further_programs(model, *names):
    """The memory at first, with each further variant, and after each output list in rotation."""
    import bevel

    session = bevel.Session(model, threads=1)
    feeds = {port.name: np.ones((2, 16), np.int64) for port in session.inputs}
    variants, lists = [], []
    # An input that breaks the file's promise of one batch size needs a variant of its own.
    for changed in ((), ["token_type_ids"], ["attention_mask"]):
        session.run(feeds | {name: feeds[name][:1] for name in changed})
        variants.append(megabytes())
    for name in names * 4:
        session.run(feeds, [name])
        lists.append(megabytes())
    return variants, lists


def dropped_sessions(count):
    """The memory after each of many sessions, no two of which have the same kernel."""
    import bevel

    levels = []
    for number in range(int(count)):
        graph = bevel.Graph()
        x = graph.add_input("x", "float32", ["n"])
        for bit in f"{number:b}":
            x = graph.add("Sqrt" if bit == "1" else "Floor", x).output
        graph.add_output(x)
        bevel.Session(bevel.Model(graph), threads=1).run({"x": np.ones(8, np.float32)})
        if number % 50 == 49:
            gc.collect()
            levels.append(megabytes())
    return levels


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (one_result, further_programs, dropped_sessions)}
    print(json.dumps(jobs[sys.argv[1]](*sys.argv[2:])))
