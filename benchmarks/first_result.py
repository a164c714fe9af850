"""`python first_result.py ENGINE MODEL FEEDS.npz THREADS`: a user's whole process, to one result.

It prints its peak resident memory in megabytes. A peer's process imports nothing of Bevel's.
"""

import os
import sys

import numpy as np


def run_bevel(model, feeds, threads):
    import bevel

    bevel.Session(model, threads=threads).run(feeds)


def run_onnxruntime(model, feeds, threads):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]).run(None, feeds)


def run_litert(model, feeds, threads):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model, num_threads=threads)
    interpreter.allocate_tensors()
    for detail in interpreter.get_input_details():
        interpreter.set_tensor(detail["index"], feeds[detail["name"]])
    interpreter.invoke()


def peak_megabytes():
    if sys.platform == "linux":  # There, getrusage counts the parent's memory at the fork.
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if "VmHWM" in line) * 1024 / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


if __name__ == "__main__":
    engine, model_path, feeds_path, thread_count = sys.argv[1:]
    run = {"bevel": run_bevel, "onnxruntime": run_onnxruntime, "litert": run_litert}[engine]
    run(model_path, dict(np.load(feeds_path)), int(thread_count))
    print(peak_megabytes())
