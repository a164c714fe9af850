"""The operators of `ai.onnx.ml` that prepare features: tables, maps and scaling."""

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from bevel.dims import Dim, Facts, equal, less, product
from bevel.errors import BevelError, quoted
from bevel.graph import Array, DType, Node, TensorType, Value
from bevel.ops.checks import MOST_AXES, check, check_rank, one_of
from bevel.ops.cost import per_output
from bevel.ops.registry import meaning, rule

_FLOAT, _INT, _STRING = np.dtype(np.float32), np.dtype(np.int64), np.dtype(object)
_LISTS = {"strings": _STRING, "int64s": _INT, "ints": _INT, "floats": _FLOAT}
_DEFAULTS = {"O": ("string", "_Unused"), "i": ("int64", -1), "f": ("float", -0.0)}
_CASTS: dict[str, DType] = {"TO_FLOAT": _FLOAT, "TO_INT64": _INT, "TO_STRING": _STRING}


def listed(node: Node, prefix: str) -> tuple[Sequence[Any], DType]:
    """The one attribute that is given of those such as `keys_strings` and `keys_int64s`."""
    if (tensor := node.attributes.get(f"{prefix}_tensor")) is not None:
        return tuple(tensor.ravel().tolist()), tensor.dtype
    for suffix, dtype in _LISTS.items():
        if items := node.attributes.get(f"{prefix}_{suffix}"):
            return tuple(items), dtype
    raise BevelError(f"it lists no {prefix}")


@lru_cache(maxsize=256)
def _places(keys: tuple[Hashable, ...]) -> dict[Hashable, int]:
    """NaN is found under None, since it equals nothing."""
    return {key if key == key else None: place for place, key in enumerate(keys)}


def _found(x: Array, keys: Sequence[Any]) -> list[int]:
    """Where each element is among the keys, or -1."""
    find = _places(tuple(keys)).get
    return [find(item if item == item else None, -1) for item in x.ravel().tolist()]


def _table(node: Node, source: DType) -> tuple[Sequence[Any], Sequence[Any], DType]:
    """The keys, the values and their type. The older forms map in either direction."""
    attributes = node.attributes
    if node.op_type == "CategoryMapper":
        names, numbers = attributes.get("cats_strings", ()), attributes.get("cats_int64s", ())
    elif "classes_strings" in attributes:
        names = attributes["classes_strings"]
        numbers = range(len(names))
    else:
        keys, dtype = listed(node, "keys")
        check(dtype == source, f"its keys are {TensorType(dtype, ())}, unlike its input")
        return keys, *listed(node, "values")
    return (names, numbers, _INT) if source == _STRING else (numbers, names, _STRING)


@rule("ai.onnx.ml.LabelEncoder", "ai.onnx.ml.CategoryMapper")
def encode(x: Value, *, node: Node) -> TensorType:
    keys, values, dtype = _table(node, x.dtype)
    check(len(keys) == len(values), f"it has {len(keys)} keys and {len(values)} values")
    return TensorType(dtype, x.shape)


@meaning("ai.onnx.ml.LabelEncoder", "ai.onnx.ml.CategoryMapper")
def encode_meaning(x: Array, *, node: Node, default_tensor: Array | None = None) -> Array:
    keys, values, dtype = _table(node, x.dtype)
    kind, usual = _DEFAULTS[dtype.kind]
    default = node.attributes.get(f"default_{kind}", usual)
    default = default if default_tensor is None else default_tensor.item()
    found = [default if place < 0 else values[place] for place in _found(x, keys)]
    return np.array(found, dtype).reshape(x.shape)


@rule("ai.onnx.ml.OneHotEncoder")
def one_hot(x: Value, *, node: Node) -> TensorType:
    categories, dtype = listed(node, "cats")
    check((dtype == _STRING) == (x.dtype == _STRING), "its categories do not suit its input's type")
    return TensorType(_FLOAT, (*x.shape, len(categories)))


@meaning("ai.onnx.ml.OneHotEncoder")
def one_hot_meaning(x: Array, *, node: Node, zeros: int = 1) -> Array:
    categories, dtype = listed(node, "cats")
    places = np.array(_found(x.astype(dtype, copy=False), categories), np.int64)
    if not zeros and (places < 0).any():
        raise BevelError(f"{quoted(x.ravel().tolist()[places.argmin()])} is not a known category")
    return np.equal(places.reshape(*x.shape, 1), np.arange(len(categories))).astype(_FLOAT)


@rule("ai.onnx.ml.ArrayFeatureExtractor")
def extract(x: Value, indices: Value) -> TensorType:
    check_rank(x, 1, MOST_AXES)
    return TensorType(x.dtype, (*(x.shape[:-1] or (1,)), indices.size))


@meaning("ai.onnx.ml.ArrayFeatureExtractor")
def extract_meaning(x: Array, indices: Array) -> Array:
    return np.atleast_2d(x).take(indices.ravel(), axis=-1)


def _check_features(x: Value, facts: Facts, *lists: Sequence[Any]) -> None:
    """Each list has one number for all the features, or one for each."""
    check_rank(x, 1, MOST_AXES)
    for numbers in lists:
        if len(numbers) != 1:
            facts.same(x.shape[-1], len(numbers), "{} features are not {}", x.shape, len(numbers))


@rule("ai.onnx.ml.Scaler", cost=per_output(2))
def scale(
    x: Value, *, facts: Facts, scale: Sequence[float] = (1.0,), offset: Sequence[float] = (0.0,)
) -> TensorType:
    _check_features(x, facts, scale, offset)
    return x.type.with_dtype(_FLOAT)


@rule("ai.onnx.ml.Imputer", cost=per_output())
def impute(x: Value, *, node: Node, facts: Facts) -> TensorType:
    _check_features(x, facts, listed(node, "imputed_value")[0])
    return x.type


@rule("ai.onnx.ml.Binarizer", cost=per_output())
def binarize(x: Value) -> TensorType:
    return x.type


@rule("ai.onnx.ml.Normalizer", cost=per_output(3))
def normalize(x: Value, *, norm: str = "MAX") -> TensorType:
    one_of("norm", norm, "MAX", "L1", "L2")
    check_rank(x, 1, 2)
    return x.type.with_dtype(_FLOAT)


def as_table(x: Value) -> tuple[Dim, Dim]:
    """Rows and features. A vector is one row."""
    return (1, x.size) if x.rank < 2 else (x.shape[0], product(x.shape[1:]))


@rule("ai.onnx.ml.FeatureVectorizer")
def vectorize(*inputs: Value, facts: Facts, inputdimensions: Sequence[int] = ()) -> TensorType:
    check(len(inputdimensions) == len(inputs), "inputdimensions needs a number for each input")
    check(min(inputdimensions) >= 0, "inputdimensions must not be negative")
    rows = as_table(inputs[0])[0]
    for x in inputs[1:]:
        facts.same(as_table(x)[0], rows, "its inputs have different numbers of rows")
    return TensorType(_FLOAT, (rows, sum(inputdimensions)))


@rule("ai.onnx.ml.ZipMap")
def zip_map(x: Value, *, node: Node, facts: Facts) -> TensorType:
    check_rank(x, 1, 2)
    count = len(listed(node, "classlabels")[0])
    facts.require(equal(x.shape[-1], count), "{} scores do not suit {} labels", x.shape[-1], count)
    return TensorType(_FLOAT, (), container="sequence map")


@meaning("ai.onnx.ml.ZipMap")
def zip_map_meaning(
    x: Array, *, classlabels_strings: Sequence[str] = (), classlabels_int64s: Sequence[int] = ()
) -> list[list[dict[Any, float]]]:
    labels: Sequence[Any] = classlabels_strings or classlabels_int64s
    rows = x.tolist() if x.ndim == 2 else [x.tolist()]
    return [[dict(zip(labels, row)) for row in rows]]  # noqa: B905 (a keyword doubles its time)


def _map_values(x: Value) -> DType:
    if x.type.container != "map" or x.type.dtype is None:
        raise BevelError(f"{quoted(x.name)} must be a map")
    return x.type.dtype


def _check_keys(given: Mapping[Any, Any], kind: Any, wanted: str) -> None:
    for key in given:
        check(isinstance(key, kind), f"the map has the key {quoted(key)}, but takes {wanted}")


@rule("ai.onnx.ml.DictVectorizer")
def vectorize_map(
    x: Value, *, string_vocabulary: Sequence[str] = (), int64_vocabulary: Sequence[int] = ()
) -> TensorType:
    return TensorType(_map_values(x), (1, len(string_vocabulary or int64_vocabulary)))


@meaning("ai.onnx.ml.DictVectorizer")
def vectorize_map_meaning(
    given: Mapping[Any, Any],
    *,
    node: Node,
    string_vocabulary: Sequence[str] = (),
    int64_vocabulary: Sequence[int] = (),
) -> Array:
    _check_keys(given, *((str, "strings") if string_vocabulary else (int | np.integer, "integers")))
    dtype = node.output.dtype
    absent = "" if dtype == _STRING else 0
    keys: Sequence[Any] = string_vocabulary or int64_vocabulary
    return np.array([[given.get(key, absent) for key in keys]], dtype)


@rule("ai.onnx.ml.CastMap")
def cast_map(
    x: Value, *, facts: Facts, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1
) -> TensorType:
    _map_values(x)
    one_of("cast_to", cast_to, *_CASTS)
    one_of("map_form", map_form, "DENSE", "SPARSE")
    facts.require(less(0, max_map), "max_map must be positive")
    return TensorType(_CASTS[cast_to], (1, max_map if map_form == "SPARSE" else facts.fresh()))


@meaning("ai.onnx.ml.CastMap")
def cast_map_meaning(
    given: Mapping[int, Any],
    *,
    cast_to: str = "TO_FLOAT",
    map_form: str = "DENSE",
    max_map: int = 1,
) -> Array:
    _check_keys(given, int | np.integer, "integers")

    def cast(key: int) -> Any:
        item = given.get(key, "0.f" if cast_to == "TO_STRING" else 0)
        if cast_to == "TO_STRING":
            return item if isinstance(item, str) else f"{np.float32(item):f}"
        return float(item) if cast_to == "TO_FLOAT" or "." in str(item) else int(item)

    keys = range(max_map) if map_form == "SPARSE" else sorted(given)
    return np.array([list(map(cast, keys))], _CASTS[cast_to])
