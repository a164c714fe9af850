"""Runs a model of one input over the rows of an array, spread over a cluster by Ray Data.

pip install "ray[data]"
python ray_batches.py model.onnx rows.npy results.npz [--address ray://HEAD:10001]
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

import bevel


class Predictor:
    """One for each worker. The Session arrives as its recipe, and is compiled there."""

    def __init__(self, session):
        self.session = session

    def __call__(self, batch):
        return self.session.run({self.session.inputs[0].name: batch["data"]})


def predict(session, rows, workers):
    import ray.data

    ray.data.DataContext.get_current().execution_options.preserve_order = True
    dataset = ray.data.from_numpy(np.array_split(rows, min(len(rows), 4 * workers)))
    results = dataset.map_batches(
        Predictor,
        fn_constructor_args=(session,),
        batch_size=32,
        num_cpus=session.threads,
        compute=ray.data.ActorPoolStrategy(size=workers),
    )
    batches = list(results.iter_batches())
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def keep_ray_local(home):
    """Binds Ray to loopback, with usage reporting off. Call this before importing it."""
    # Even with reporting off, Ray asks the clouds' metadata servers unless it finds this file.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    os.environ.update(
        HOME=str(home), RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"
    )


def main(scratch):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("model", "rows", "results"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--address", help="a running cluster; by default, this machine alone")
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()

    # From bytes, so that the workers need not see this machine's files.
    session = bevel.Session(args.model.read_bytes(), threads=1)
    if not args.address:
        keep_ray_local(scratch)
    import ray

    local = {"address": "local", "num_cpus": args.workers + 1, "include_dashboard": False}
    with ray.init(**({"address": args.address} if args.address else local)):
        np.savez(args.results, **predict(session, np.load(args.rows), args.workers))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
