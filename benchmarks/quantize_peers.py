"""`python quantize_peers.py PEER MODEL FEEDS OUT` quantizes as a peer does by default.

It prints the processor seconds that this took. It needs the peer, and not Bevel.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnx.version_converter


def with_onnxruntime(model, feeds, out):
    from onnxruntime import quantization

    class Reader:
        left = iter(feeds)

        def get_next(self):
            return next(self.left, None)

    quantization.quantize_static(model, out, Reader(), per_channel=True)


def with_nncf(model, feeds, out):
    import nncf

    is_transformer = sum(node.op_type == "Softmax" for node in model.graph.node) > 1
    kind = nncf.ModelType.TRANSFORMER if is_transformer else None
    result = nncf.quantize(model, nncf.Dataset(feeds), subset_size=len(feeds), model_type=kind)
    onnx.save(result, out)


if __name__ == "__main__":
    os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "NNCF_CI": "1"}  # Each turns telemetry off.
    peer, source, folder, destination = sys.argv[1:]
    started = time.process_time()
    original = onnx.load(source)
    if min(entry.version for entry in original.opset_import if not entry.domain) < 13:
        original = onnx.version_converter.convert_version(original, 13)  # For per-channel scales.
    arrays = [dict(np.load(path)) for path in sorted(Path(folder).iterdir())]
    {"onnxruntime": with_onnxruntime, "nncf": with_nncf}[peer](original, arrays, destination)
    print(f"\n{time.process_time() - started}")
