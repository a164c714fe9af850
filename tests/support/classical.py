"""Models of one `ai.onnx.ml` node, and random trees for them."""

import numpy as np
from onnx import helper

import bevel
from tests.support import run_onnxruntime


def ml_model(op, inputs, outputs=1, version=3, **attributes):
    """`inputs` has an array or a TypeProto for each name. An array's first dim is left free."""

    def declared(name, given):
        if not isinstance(given, np.ndarray):
            return helper.make_value_info(name, given)
        code = helper.np_dtype_to_tensor_dtype(given.dtype)
        return helper.make_tensor_value_info(name, code, [None, *given.shape[1:]])

    names = ["y", "z"][:outputs]
    graph = helper.make_graph(
        [helper.make_node(op, list(inputs), names, domain="ai.onnx.ml", **attributes)],
        "g",
        [declared(*item) for item in inputs.items()],
        list(map(helper.make_empty_tensor_value_info, names)),
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", version)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def both(op, x, outputs=1, backends=("cpu", "reference"), **attributes):
    """Bevel's outputs and ONNX Runtime's."""
    feeds = x if isinstance(x, dict) else {"x": x}
    model = ml_model(op, feeds, outputs, **attributes)
    return bevel.Session(model, backends=backends).run(feeds), run_onnxruntime(model, feeds)


def random_trees(prefix, targets_of, *, count=11, modes=("LEQ",), signed=True, seed=0):
    """Attributes for lopsided trees over 4 features. `targets_of(tree)` lists a leaf's targets."""
    random, nodes, leaves = np.random.default_rng(seed), [], []

    def grow(tree, depth):
        node = {"treeids": tree, "nodeids": sum(n["treeids"] == tree for n in nodes)}
        node |= {"featureids": int(random.integers(4)), "values": random.integers(-2, 3) / 2}
        node |= {"modes": "LEAF", "truenodeids": 0, "falsenodeids": 0}
        nodes.append(node)
        node["missing_value_tracks_true"] = int(random.integers(2))
        if random.random() < 0.85 - 0.1 * depth:
            node["modes"] = f"BRANCH_{random.choice(modes)}"
            node["falsenodeids"], node["truenodeids"] = grow(tree, depth + 1), grow(tree, depth + 1)
            return node["nodeids"]
        for target in targets_of(tree):
            weight = random.uniform(-signed, 1) / count
            leaves.append(
                {"treeids": tree, "nodeids": node["nodeids"], "ids": target, "weights": weight}
            )
        return node["nodeids"]

    for tree in range(count):
        grow(tree, 0)
    lists = (("nodes", nodes), (prefix, leaves))
    return {
        f"{start}_{key}": [row[key] for row in rows] for start, rows in lists for key in rows[0]
    }


def edge_rows(dtype=np.float32, count=70):
    """Rows that often equal a threshold of `random_trees`, or lie just beside one."""
    tiny = np.finfo(dtype).smallest_subnormal
    choices = [-1, -0.5, -0.0, 0, 0.5, 1, tiny, -tiny, np.nextafter(dtype(1), 2), 0.2]
    choices += [np.nan, np.inf, -np.inf]
    return np.random.default_rng(1).choice(np.array(choices, dtype), (count, 4))
