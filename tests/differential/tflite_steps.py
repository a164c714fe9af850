"""The steps of random TFLite graphs. Each adds an operator or a few to a tensor, or is `Unfit`."""

import math

import numpy as np

from tests.differential.tflite_draft import Kind, need

STEPS = []
FLOAT, INT, BOOL = Kind(np.float32), Kind(np.int32), Kind(np.bool_)


def step(weight):
    return lambda function: STEPS.extend([function] * weight) or function


def activation(g):
    return {
        "fused_activation_function": g.choice(["NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1"])
    }


def window(g):
    strides = dict(zip(("stride_h", "stride_w"), g.ints(2, 1, 3), strict=True))
    return {"padding": g.choice(["SAME", "VALID"]), **strides, **activation(g)}


def filters(g, x, shape, axis):
    """Weights and a bias."""
    dtype, count = x.kind.dtype, shape[axis]
    reach = 1 / math.sqrt(math.prod(shape) / count)
    if not x.is_quantized:
        return g.given(g.elements(shape, FLOAT) * reach / 2, FLOAT), g.other([count], FLOAT)
    if dtype == np.uint8:
        kind = g.kind(dtype, reach)
    elif count > 1 and g.chance():
        kind = Kind(np.int8, g.numpy.uniform(0.5, 1, count) * reach / 127, 0, axis)
    else:
        kind = Kind(np.int8, reach / 127)
    sums = np.int64 if dtype == np.int16 else np.int32
    bias = Kind(sums, kind.scale * x.kind.scale, 0, None if kind.axis is None else 0)
    return g.other(shape, kind), g.given(g.ints(count, -3000, 3000), bias)


def partner(g, x):
    """The shape of a tensor that broadcasts with `x`."""
    return [g.choice([n, n, 1]) if n > 1 else g.randint(1, 2) for n in x.shape[g.randint(0, 2) :]]


@step(5)
def convolution(g, x):
    need(x.rank == 4 and x.is_real)
    kernel, channels, options = g.ints(2, 1, 3), x.shape[3], window(g)
    dilations = g.ints(2, 1, g.choice([1, 2]))
    options |= {"dilation_h_factor": dilations[0], "dilation_w_factor": dilations[1]}
    reaches = zip(kernel, dilations, x.shape[1:3], strict=True)
    need(options["padding"] == "SAME" or all((k - 1) * d < n for k, d, n in reaches))
    if g.chance(0.4):
        times = g.randint(1, 2)
        operands = filters(g, x, (1, *kernel, channels * times), 3)
        return g.compute("DEPTHWISE_CONV_2D", x, *operands, depth_multiplier=times, **options)
    groups = 2 if channels % 2 == 0 and g.chance(0.3) else 1
    shape = (groups * g.choice([1, 3, 8, 19]), *kernel, channels // groups)
    return g.compute("CONV_2D", x, *filters(g, x, shape, 0), **options)


@step(2)
def transposed_convolution(g, x):
    need(x.rank == 4 and x.is_real)
    kernel, count, options = g.ints(2, 1, 4), g.randint(1, 5), window(g)
    strides = np.array([options["stride_h"], options["stride_w"]])
    least = (np.array(x.shape[1:3]) - 1) * strides + (1 if options["padding"] == "SAME" else kernel)
    size = least + g.numpy.integers(strides)
    shape = g.numbers([x.shape[0], *size, count])
    weights, bias = filters(g, x, (count, *kernel, x.shape[3]), 0)
    return g.add("TRANSPOSE_CONV", shape, weights, x, bias, kind=g.kind(x.kind.dtype), **options)


@step(2)
def pool(g, x):
    need(x.rank == 4 and x.is_real)
    (height, width), options = g.ints(2, 1, 3), window(g)
    need(options["padding"] == "SAME" or (height <= x.shape[1] and width <= x.shape[2]))
    op = g.choice(["MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"])
    return g.add(op, x, filter_height=height, filter_width=width, **options)


@step(3)
def resize(g, x):
    need(x.rank == 4 and x.is_real)
    options = g.choice([{}, {"align_corners": True}, {"half_pixel_centers": True}])
    if g.chance():
        size = g.numbers(g.ints(2, 1, 15))
    else:
        sizes = g.add("SLICE", shape_of(g, x), g.numbers([1]), g.numbers([2]), exact=True)
        size = g.compute("MUL", sizes, g.numbers(g.ints(2, 1, 3)))
    if g.chance(0.4):
        # LiteRT weighs int16 pixels in ten bits, which errs by dozens of steps.
        need(x.kind.dtype != np.int16)
        return g.add("RESIZE_BILINEAR", x, size, **options)
    return g.add("RESIZE_NEAREST_NEIGHBOR", x, size, exact=True, **options)


@step(3)
def product(g, x):
    need(x.rank >= 1 and x.is_real)
    if x.rank >= 2 and g.chance(0.4):
        adj_x, adj_y = g.chance(), g.chance()
        matrix = [x.shape[-2 if adj_x else -1], g.randint(1, 9)][:: -1 if adj_y else 1]
        batch = [g.choice([1, n]) for n in x.shape[g.randint(0, 2) : -2]]
        y = g.other(batch + matrix, g.kind(x.kind.dtype, 0.5))
        if x.kind.dtype == np.int8 and x.is_exact and g.chance(0.3):
            return g.add("BATCH_MATMUL", x, y, kind=INT, exact=True, adj_x=adj_x, adj_y=adj_y)
        return g.compute("BATCH_MATMUL", x, y, adj_x=adj_x, adj_y=adj_y)
    keep = g.chance()
    depth = math.prod(x.shape[-1 if keep else -g.randint(1, 2) :])
    weights, bias = filters(g, x, (g.choice([1, 4, 17]), depth), 0)
    options = {"keep_num_dims": keep, **activation(g)}
    return g.compute("FULLY_CONNECTED", x, weights, g.choice([bias, bias, None]), **options)


@step(4)
def binary(g, x):
    need(x.kind != BOOL)
    op = g.choice(["ADD", "ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU"])
    # LiteRT's int16 PRELU overflows where the input is negative.
    need(op != "PRELU" or x.kind.dtype != np.int16)
    if op in ("MAXIMUM", "MINIMUM"):
        return g.add(op, x, g.other(partner(g, x), x.kind), exact=True)
    pair = [x, g.other(partner(g, x), g.kind(x.kind.dtype))][:: g.choice([1, -1])]
    return g.compute(op, *pair, reach=8, **(activation(g) if len(op) == 3 else {}))


@step(2)
def division(g, x):
    need(x.is_exact and x.kind in (FLOAT, INT))
    divisors = g.numpy.choice([-7, -3, -2, 2, 3, 5], partner(g, x))
    y = g.given(divisors / 10 if x.is_real else divisors, x.kind)
    if x.kind == INT and g.chance():
        edges = g.given(g.numpy.choice([-(2**31), 2**31 - 1], x.shape), INT)
        x = g.add("SELECT_V2", g.other(x.shape, BOOL), x, edges, kind=INT, exact=True)
    return g.compute(g.choice(["DIV", "FLOOR_DIV", "FLOOR_MOD"]), x, y)


@step(3)
def unary(g, x):
    need(x.kind != BOOL)
    ops = "RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 LEAKY_RELU ABS NEG SQUARE HARD_SWISH ELU GELU SIN"
    op = g.choice(ops.split())
    need(x.is_real or op in ("ABS", "NEG", "SQUARE"))
    # LiteRT's int16 GELU interpolates in a table, and its int8 ELU assumes the input's scale.
    # Its NEG ignores both scales.
    need(op not in ("GELU", "ELU", "NEG") or not x.is_quantized)
    return g.compute(op, x, **({"alpha": g.uniform(-0.5, 1.5)} if op == "LEAKY_RELU" else {}))


@step(2)
def normalization(g, x):
    need(x.rank >= 1 and x.is_real and x.kind.dtype != np.int16)
    shift = 128 * (x.kind.dtype == np.uint8)
    fraction, signed = (1 / 256, shift - 128), (1 / 128, shift)
    ranges = {"SOFTMAX": fraction, "LOGISTIC": fraction, "TANH": signed, "L2_NORMALIZATION": signed}
    op = g.choice([*ranges, "LOG_SOFTMAX"])
    need(x.is_exact or op != "L2_NORMALIZATION")
    kind = Kind(x.kind.dtype, *ranges.get(op, (1 / 16, shift + 127))) if x.is_quantized else FLOAT
    return g.add(op, x, kind=kind, **({"beta": g.choice([1.0, 0.5])} if op == "SOFTMAX" else {}))


@step(3)
def reduction(g, x):
    axes = g.numbers([g.axis(x.rank) for _ in range(g.randint(1, 2))])
    options = {"keep_dims": g.chance()}
    if x.kind == BOOL:
        return g.add(g.choice(["REDUCE_ANY", "REDUCE_ALL"]), x, axes, exact=True, **options)
    if g.chance(0.4):
        return g.add(g.choice(["REDUCE_MAX", "REDUCE_MIN"]), x, axes, exact=True, **options)
    if g.chance(0.2):
        options = {"exclusive": g.chance(), "reverse": g.chance()}
        return g.compute("CUMSUM", x, g.numbers(g.axis(x.rank)), **options)
    return g.compute(g.choice(["MEAN", "SUM"]), x, axes, **options)


@step(3)
def decision(g, x):
    need(x.is_exact and x.kind != BOOL)
    roundings = ["FLOOR", "CEIL", "ROUND", "SIGN"]
    op = g.choice(["ARG_MAX", "ARG_MIN", "TOPK_V2", "LESS", "GREATER_EQUAL", "EQUAL", *roundings])
    if op.startswith("ARG"):
        return g.add(op, x, g.numbers(g.axis(x.rank)), kind=INT, exact=True, output_type="INT32")
    if op == "TOPK_V2":
        need(x.rank)
        k = g.numbers(g.randint(1, x.shape[-1]))
        return g.choice(g.add_many(op, [x, k], [x.kind, INT], exact=True))
    if op in roundings:
        need(x.kind == FLOAT)
        return g.add(op, x, exact=True)
    condition = g.add(op, x, g.other(partner(g, x), x.kind), kind=BOOL, exact=True)
    chosen = g.add("SELECT_V2", condition, x, g.other([], x.kind), kind=x.kind, exact=True)
    return g.choice([condition, chosen])


@step(3)
def conversion(g, x):
    if x.is_quantized and g.chance():
        return g.add("DEQUANTIZE", x, kind=FLOAT)
    if x.is_quantized or (x.is_real and g.chance(0.7)):
        return g.add("QUANTIZE", x, kind=g.kind(g.choice([np.int8, np.uint8, np.int16])))
    need(x.is_exact)
    if x.is_real:
        x = g.add("MUL", x, g.given(2.0 ** g.choice([0, 7, 14, 31]), FLOAT), exact=True)
    x = g.add("CAST", x, kind=Kind(g.choice([np.uint8, np.int16, np.int32, np.bool_])), exact=True)
    return g.add("CAST", x, kind=INT, exact=True)


def shape_of(g, x):
    return g.add("SHAPE", x, kind=INT, exact=True, out_type="INT32")


@step(4)
def reshaping(g, x):
    op = g.choice(["RESHAPE", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE"])
    if op == "SQUEEZE":
        axes = [axis for axis, n in enumerate(x.shape) if n == 1 and g.chance()]
        return g.add(op, x, exact=True, squeeze_dims=tuple(axes))
    if op == "EXPAND_DIMS":
        return g.add(op, x, g.numbers(g.axis(x.rank + 1)), exact=True)
    need(x.rank)
    if op == "TRANSPOSE":
        return g.add(op, x, g.numbers(g.sample(range(x.rank), x.rank)), exact=True)
    if g.chance(0.3):
        backwards = g.add("REVERSE_V2", shape_of(g, x), g.numbers([0]), exact=True)
        return g.add(op, x, backwards, exact=True)
    target = [*g.sample(x.shape, g.randint(0, x.rank - 1)), -1, *[1] * g.randint(0, 2)]
    return g.add(op, x, g.numbers(g.sample(target, len(target))), exact=True)


@step(4)
def slicing(g, x):
    need(x.rank)
    if g.chance(0.25):
        begin = [g.randrange(n) for n in x.shape]
        size = [g.choice([-1, g.randint(1, n - at)]) for n, at in zip(x.shape, begin, strict=True)]
        return g.add("SLICE", x, g.numbers(begin), g.numbers(size), exact=True)
    count, offset = g.randint(1, x.rank), g.chance(0.2)
    masks = {name: g.getrandbits(count) for name in ("begin_mask", "end_mask")}
    begin, end = ([g.randint(-n - 2, n + 2) for n in x.shape[:count]] for _ in range(2))
    strides = [g.choice([1, 1, 2, -1, -2]) for _ in range(count)]
    axis, special = g.randrange(count), g.choice(["", "shrink_axis", "new_axis", "ellipsis"])
    if offset:
        # LiteRT sizes the result wrongly where this would pass an end, or leaves out an axis.
        masks, strides = {"offset": True}, [1] * x.rank
        begin = [g.randrange(-n, n) for n in x.shape]
        end = [g.randint(1, n - at % n) for n, at in zip(x.shape, begin, strict=True)]
        # It also takes a start and an offset that add up to 0 for an end of 0, and crashes.
        need(all(at + length for at, length in zip(begin, end, strict=True)))
    elif special:
        masks[f"{special}_mask"], strides[axis] = 1 << axis, 1
        begin[axis] = min(begin[axis], x.shape[axis] - 1)
    return g.add("STRIDED_SLICE", x, *map(g.numbers, (begin, end, strides)), exact=True, **masks)


@step(2)
def padding(g, x):
    need(x.rank)
    mode = g.choice(["", "", "REFLECT", "SYMMETRIC"])
    pads = g.numbers([g.ints(2, 0, min(2, n - (mode == "REFLECT"))) for n in x.shape])
    if mode:
        return g.add("MIRROR_PAD", x, pads, exact=True, mode=mode)
    fill = [g.other([1], x.kind)] * g.chance()
    return g.add("PADV2" if fill else "PAD", x, pads, *fill, exact=True)


@step(3)
def joining(g, x):
    op, axis = g.choice(["CONCATENATION", "PACK", "UNPACK", "SPLIT", "SPLIT_V"]), g.axis(x.rank)
    if op == "CONCATENATION":
        shape = list(x.shape)
        shape[axis] = g.randint(1, 3)
        return g.add(op, x, g.other(shape, x.kind), x, exact=True, axis=axis)
    if op == "PACK":
        return g.add(op, x, g.other(x.shape, x.kind), exact=True, axis=axis, values_count=2)
    size = x.shape[axis]
    need(1 < size < 5)
    if op == "UNPACK":
        return g.choice(g.add_many(op, [x], [x.kind] * size, exact=True, axis=axis, num=size))
    if op == "SPLIT":
        operands, count = [g.numbers(axis), x], size
    else:
        operands, count = [x, g.numbers(g.sample([1, -1], 2)), g.numbers(axis)], 2
    return g.choice(g.add_many(op, operands, [x.kind] * count, exact=True, num_splits=count))


@step(3)
def indexing(g, x):
    op = g.choice(["GATHER", "GATHER_ND", "TILE", "REVERSE_V2", "DYNAMIC_UPDATE_SLICE"])
    axis = g.axis(x.rank)
    if op == "GATHER":
        batch = int(axis % x.rank > 0 and g.chance(0.3))
        shape = [*x.shape[:batch], *g.ints(g.randint(0, 2), 1, 3)]
        indices = g.numbers(g.numpy.integers(x.shape[axis], size=shape))
        return g.add(op, x, indices, exact=True, axis=axis, batch_dims=batch)
    if op == "DYNAMIC_UPDATE_SLICE":
        update = g.other([g.randint(1, n) for n in x.shape], x.kind)
        return g.add(op, x, update, g.numbers(g.ints(x.rank, -1, 5)), exact=True)
    depth = g.randint(1, x.rank)
    numbers = {
        "GATHER_ND": g.numpy.integers(x.shape[:depth], size=(3, depth)),
        "TILE": g.ints(x.rank, 1, 2),
        "REVERSE_V2": [axis],
    }
    return g.add(op, x, g.numbers(numbers[op]), exact=True)


@step(2)
def blocks(g, x):
    need(x.rank == 4 and x.kind != BOOL)
    op = g.choice(["SPACE_TO_DEPTH", "DEPTH_TO_SPACE", "SPACE_TO_BATCH_ND"])
    if op != "SPACE_TO_BATCH_ND":
        return g.add(op, x, exact=True, block_size=2)
    block = g.ints(2, 1, 3)
    pads = [[1, -(n + 1) % size] for n, size in zip(x.shape[1:3], block, strict=True)]
    x = g.add(op, x, g.numbers(block), g.numbers(pads), exact=True)
    if g.chance():
        return x
    return g.add("BATCH_TO_SPACE_ND", x, g.numbers(block), g.numbers(pads), exact=True)


@step(2)
def generated(g, x):
    need(x.rank and x.kind in (FLOAT, INT))
    op = g.choice(["FILL", "BROADCAST_TO", "RANGE", "ONE_HOT"])
    if op == "FILL":
        y = g.add(op, shape_of(g, x), g.other([], x.kind), kind=x.kind, exact=True)
    elif op == "BROADCAST_TO":
        y = g.other(partner(g, x), x.kind)
        shape = g.add("BROADCAST_ARGS", shape_of(g, x), shape_of(g, y), exact=True)
        y = g.add(op, y, shape, exact=True, version=2)
    elif op == "RANGE":
        delta = g.choice([0.1, -0.7, 0.01] if x.is_real else [1, -2, 3])
        ends = (g.given(n, x.kind) for n in (0, delta * g.choice([x.shape[-1], 100]), delta))
        y = g.compute(op, *ends)
        if y.shape != x.shape[-1:]:
            return y
    else:
        classes = g.numbers(g.ints(x.shape[-1], -1, 3))
        operands = (g.numbers(3), g.other([], x.kind), g.other([], x.kind))
        return g.add(op, classes, *operands, kind=x.kind, exact=True, axis=g.choice([0, -1]))
    return g.compute("ADD", x, y)
