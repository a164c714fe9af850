"""usage: run_model.py MODEL FEEDS.npz RESULTS.npz. It prints how the model was run."""

import json
import sys

import numpy as np

import bevel
from bevel.jit.target import host_target

model, feeds, results = sys.argv[1:]
session = bevel.Session(model, threads=2, backends=["cpu"])
np.savez(results, **session.run(dict(np.load(feeds))))
features, is_warm = sorted(host_target().features), "bevel.ops" not in sys.modules
print(json.dumps({"system": sys.platform, "features": features, "is_warm": is_warm}))
