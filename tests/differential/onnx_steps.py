"""The steps that a random graph is made of. Each takes a value of floats, and gives another."""

import math

import numpy as np
from onnx import TensorProto, helper

from tests.differential.onnx_draft import need

STEPS = []


def step(weight=1):
    def register(function):
        STEPS.extend([function] * weight)
        return function

    return register


def window(g, x, *, dilates=True):
    count = len(g.shape(x)) - 2
    need(1 <= count <= 3)
    kernel = [3] * count if g.chance(0.3) else g.ints(count, 1, 4)
    attributes = {"kernel_shape": kernel, **g.some(strides=g.ints(count, 1, 3))}
    if g.chance(0.2):
        return attributes | {"auto_pad": g.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    if dilates and g.chance(0.3):
        attributes["dilations"] = g.ints(count, 1, 2)
    return attributes | g.some(pads=[g.randrange(taps) for taps in kernel * 2])


def groups(g, channels):
    return g.choice([1, 1, *(n for n in range(1, channels + 1) if channels % n == 0)])


@step(4)
def convolution(g, x):
    attributes = window(g, x)
    channels = g.shape(x)[1]
    group = groups(g, channels)
    filters = group * g.choice([1, 1, 2, 5])
    shape = (filters, channels // group, *attributes["kernel_shape"])
    w = g.normal(shape, math.prod(shape[1:]) ** -0.5)
    if g.opset >= 10 and g.dtype == np.float32 and g.chance(0.25):
        x, w = quantized(g, x), quantized_weight(g, w, 0)
    else:
        w = g.weight(w)
    bias = [g.weight(g.normal(filters))] * g.chance()
    return g.add("Conv", x, w, *bias, group=group, **attributes)


@step(2)
def transposed_convolution(g, x):
    attributes = window(g, x)
    channels = g.shape(x)[1]
    group, each = groups(g, channels), g.randint(1, 3)
    if "strides" in attributes and "auto_pad" not in attributes:
        attributes |= g.some(output_padding=[g.randrange(n) for n in attributes["strides"]])
    w = g.weight(g.normal((channels, each, *attributes["kernel_shape"]), 0.4))
    bias = [g.weight(g.normal(group * each))] * g.chance()
    return g.add("ConvTranspose", x, w, *bias, group=group, **attributes)


@step(5)
def pool(g, x):
    op, dilates_since = g.choice([("MaxPool", 10), ("AveragePool", 19)] * 2 + [("LpPool", 18)])
    attributes = window(g, x, dilates=g.opset >= dilates_since)
    if g.opset >= (18 if op == "LpPool" else 10):
        attributes |= g.some(ceil_mode=1)
    if op != "MaxPool":
        attributes |= g.some(p=g.randint(1, 3)) if op == "LpPool" else g.some(count_include_pad=1)
    return g.add(op, x, **attributes)


@step()
def global_pool(g, x):
    need(len(g.shape(x)) > 2)
    return g.add(g.choice(["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"]), x)


@step(5)
def resize(g, x):
    shape = g.shape(x)
    need(len(shape) > 2)
    factors = [1, 1, *(g.choice([0.5, 0.6, 0.7, 1, 1.3, 1.5, 2, 2, 3]) for _ in shape[2:])]
    scales = (g.weight if g.chance() else g.constant)(np.float32(factors))
    mode = g.choice(["nearest", "linear", "cubic"][: 2 if g.opset < 11 else 3])
    if g.opset < 11:
        return g.add("Upsample" if g.opset < 10 else "Resize", x, scales, mode=mode)
    mappings = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    mappings += ["half_pixel_symmetric"] * (g.opset >= 19) + ["tf_crop_and_resize"]
    mappings += ["tf_half_pixel_for_nn"] * (g.opset < 13)
    mapping = g.choice(mappings)
    attributes = {"mode": mode, "coordinate_transformation_mode": mapping}
    if mode == "nearest":
        attributes |= g.some(nearest_mode=g.choice(["round_prefer_ceil", "floor", "ceil"]))
    elif mode == "cubic":
        attributes |= g.some(cubic_coeff_a=-0.5, exclude_outside=1)
    if mode != "nearest" and g.opset >= 18 and g.chance(0.3):
        attributes["antialias"] = 1
    nothing = g.constant([], np.float32) if g.opset < 13 else ""
    roi = nothing
    if mapping == "tf_crop_and_resize":
        starts, ends = ([g.uniform(a, a + 0.5) for _ in shape[2:]] for a in (-0.1, 0.6))
        roi = g.constant([0, 0, *starts, 1, 1, *ends], np.float32)
        attributes |= g.some(extrapolation_value=2.0)
        g.takes_other_feeds = False
    elif g.chance():
        return g.add("Resize", x, roi, scales, **attributes)
    sizes = [*shape[:2], *g.ints(len(shape) - 2, 1, 12)]
    # ONNX Runtime ignores the crop of an axis whose size stays. ONNX and TensorFlow do not.
    need(mapping != "tf_crop_and_resize" or all(np.not_equal(sizes, shape)[2:]))
    return g.add("Resize", x, roi, nothing, sizes, **attributes)


@step(4)
def normalization(g, x):
    shape = g.shape(x)
    need(len(shape) > 1)
    channels, axis = shape[1], g.choice([-1, -1, g.randrange(len(shape))])
    epsilon = g.choice([1e-2, 1e-3])

    def weights(shape, count):
        return [g.weight(g.normal(shape)) for _ in range(count)]

    match g.choice(["batch", "instance", "layer", "rms", "group", "lp", "lrn", "spelled"]):
        case "batch":
            variance = g.weight(np.abs(g.normal(channels)) + g.dtype.type(0.2))
            return g.add("BatchNormalization", x, *weights(channels, 3), variance)
        case "instance":
            return g.add("InstanceNormalization", x, *weights(channels, 2), epsilon=epsilon)
        case "layer":
            given = weights(shape[axis:], g.randint(1, 2))
            return g.add("LayerNormalization", x, *given, axis=axis, epsilon=epsilon)
        case "rms":
            given = weights(shape[axis:], 1)
            return g.add("RMSNormalization", x, *given, axis=axis, epsilon=epsilon)
        case "group":
            attributes = {"num_groups": groups(g, channels), "epsilon": epsilon}
            return g.add("GroupNormalization", x, *weights(channels, 2), **attributes)
        case "lp":
            x = g.add("Add", g.add("Abs", x), 0.1)
            return g.add("LpNormalization", x, axis=axis, p=g.randint(1, 2))
        case "lrn":
            return g.add("LRN", x, size=g.choice([1, 3, 5]), **g.some(alpha=0.5, bias=2.0))
    centred = g.add("Sub", x, g.with_axes("ReduceMean", x, [axis], 18)) if g.chance() else x
    squares = g.add("Pow", centred, 2) if g.chance() else g.add("Mul", centred, centred)
    variance = g.add("Add", g.with_axes("ReduceMean", squares, [axis], 18), epsilon)
    return g.add("Div", centred, g.add("Sqrt", variance))


@step(3)
def attention(g, q):
    *outer, rows, depth = (0, 0, *g.shape(q))[-max(len(g.shape(q)), 2) :]
    need(rows)
    length = g.randint(1, 9)
    k, v = (g.input(g.normal((*outer, length, n))) for n in (depth, g.choice([depth, 4])))
    allowed = g.numbers.random((rows, length)) < 0.7
    allowed[:, 0] = True
    if g.opset >= 23 and len(outer) == 2 and g.chance():
        mask = [g.weight(allowed if g.chance() else g.normal(allowed.shape))] * g.chance()
        g.takes_other_feeds = False  # ONNX Runtime does not check that K and V suit each other.
        return g.add("Attention", q, k, v, *mask, **g.some(is_causal=1, scale=0.3, softcap=2.0))
    rank = len(outer) + 2
    scores = g.add("MatMul", q, g.add("Transpose", k, perm=[*range(rank - 2), rank - 1, rank - 2]))
    scores = g.add("Div", scores, depth**0.5) if g.chance() else g.add("Mul", scores, depth**-0.5)
    fill = g.choice([-np.inf, -1e4, -3.0, float(np.finfo(g.dtype).min)])
    if g.chance(0.4):
        scores = g.add("Where", g.weight(allowed), scores, fill)
    elif g.chance():
        scores = g.add("Add", scores, g.weight(np.where(allowed, 0, fill).astype(g.dtype)))
    return g.add("MatMul", g.add("Softmax", scores, axis=rank - 1), v)


@step(2)
def product(g, x):
    need(g.shape(x))
    depth, width = g.shape(x)[-1], g.choice([1, 3, 8, 17])
    w = g.normal((depth, width), depth**-0.5)
    if g.opset >= 10 and g.dtype == np.float32 and g.chance(0.3):
        return g.add("MatMul", quantized(g, x), quantized_weight(g, w, 1))
    if len(g.shape(x)) != 2:
        return g.add("MatMul", x, g.weight(w))
    bias = g.weight(g.normal(width))
    return g.add("Gemm", x, g.weight(w.T.copy()), bias, transB=1, **g.some(alpha=0.5, beta=2.0))


@step(4)
def quantized(g, x):
    """Takes a scale that leaves no element near a tie, where rounding errors would decide."""
    array = g.arrays[x].astype(np.float64)
    need(g.opset >= 10 and (g.dtype == np.float32 or x in g.dims or x in g.constants))
    scales = (np.abs(array).max() + 0.1) / g.numbers.uniform(20, 200, 40)
    scales = scales.astype(g.dtype).astype(np.float64)
    margins = np.abs(array.reshape(-1, 1) / scales % 1 - 0.5).min(0)
    need(margins.max() > 2e-3)
    scale = g.constant(scales[margins.argmax()], g.dtype)
    dtype = g.choice([np.uint8, np.int8, *[np.int16] * (g.opset >= 21)])
    zero = g.constant(g.choice([0, 3, 100] if dtype == np.uint8 else [0, 0, -20]), dtype)
    g.takes_other_feeds = False
    return g.add("DequantizeLinear", g.add("QuantizeLinear", x, scale, zero), scale, zero)


def quantized_weight(g, w, axis):
    stored = g.constant(g.numbers.integers(-127, 128, w.shape), np.int8)
    scale = np.abs(w).max() / 127
    if g.opset < 13 or g.chance():
        return g.add("DequantizeLinear", stored, g.constant(scale), g.constant(0, np.int8))
    scales = g.constant(scale * g.numbers.uniform(0.5, 1, w.shape[axis]), np.float32)
    zeros = g.constant(np.zeros(w.shape[axis], np.int8))
    return g.add("DequantizeLinear", stored, scales, zeros, axis=axis)


@step(3)
def activation(g, x):
    alpha = g.some(alpha=g.choice([0.3, 1.5, -0.5]))
    if g.chance(0.15):
        return g.add("Clip", x, -0.5, 1.0) if g.opset >= 11 else g.add("Clip", x, min=-0.5, max=1.0)
    if g.chance(0.3):
        return g.add(g.choice(["LeakyRelu", "Elu", "Celu", "Selu", "HardSigmoid"]), x, **alpha)
    names = "Relu Relu Relu Sigmoid Tanh Erf Gelu HardSwish Mish Softplus Softsign Abs Neg Sin"
    return g.add(g.choice(names.split()), x)


@step(4)
def arithmetic(g, x):
    shape = g.shape(x)
    alike = [name for name, a in g.arrays.items() if (a.shape, a.dtype) == (shape, g.dtype)]
    other = g.choice([name for name in alike if np.abs(g.arrays[name]).max() < 1e3])
    if g.chance(0.6):
        stretched = [g.choice([1, size]) for size in shape][g.randint(0, len(shape)) :]
        other = g.input(g.normal(shape)) if g.chance(0.3) else g.weight(g.normal(stretched))
    op = g.choice(["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "PRelu", "Sum", "Mean"])
    return g.add(op, *([x, other] if op == "PRelu" or g.chance(0.7) else [other, x]))


@step(2)
def along_axes(g, x):
    rank = len(g.shape(x))
    need(rank)
    axes = g.sample(range(rank), g.randint(1, min(rank, 2)))
    op = g.choice(["Softmax", "LogSoftmax", "CumSum", *["Reduce"] * 3])
    if op == "CumSum":
        return g.add(op, x, g.constant(axes[0], np.int64), **g.some(exclusive=1, reverse=1))
    if op != "Reduce":
        return g.add(op, x, axis=axes[0])
    op += g.choice(["Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"])
    return g.with_axes(op, x, axes, 13 if op == "ReduceSum" else 18, **g.some(keepdims=0))


@step(2)
def reshape(g, x):
    """A detour through the flat form, beside another input, equates products of dims."""
    shape = g.shape(x)
    need(len(shape) > 1)
    if g.chance():
        other = g.input(g.normal(shape))
        flat = g.choice([[-1], [-1, shape[-1]], [0, -1]])
        total = g.add("Add", g.add("Reshape", x, flat), g.add("Reshape", other, flat))
        restored = g.add("Reshape", total, g.add("Shape", g.choice([x, other])))
        return g.add("Mul", restored, g.add("Sub", x, other))
    if g.chance(0.3):
        return g.add("Flatten", x, axis=g.randrange(len(shape)))
    if g.chance() and len(shape) < 5:
        return g.with_axes("Unsqueeze", x, [g.randint(0, len(shape))], 13)
    return g.add("Reshape", x, [*[0] * (len(shape) - 2), -1])


@step(4)
def movement(g, x):
    shape = g.shape(x)
    need(shape)
    rank, axis = len(shape), g.randrange(len(shape))
    match g.choice(["transpose", "slice", "pad", "concat", "split", "gather", "blocks", "sample"]):
        case "transpose":
            return g.add("Transpose", x, perm=g.sample(range(rank), rank))
        case "slice":
            start, end = (g.choice([g.randint(-5, 5), far]) for far in (-1, 2**63 - 1))
            if g.opset < 10:
                return g.add("Slice", x, starts=[start], ends=[end], axes=[axis])
            return g.add("Slice", x, [start], [end], [axis], [g.choice([1, 2, -1, -2])])
        case "pad":
            pads = [g.choice([0, 0, 1, 2]) * (i % rank > 1) for i in range(2 * rank)]
            mode = g.choice(
                ["constant", "constant", "edge", "reflect", "wrap"][: 4 + (g.opset > 18)]
            )
            if g.opset < 11:
                return g.add("Pad", x, pads=pads, mode=mode)
            return g.add("Pad", x, pads, *[1.5] * g.chance(0.3), mode=mode)
        case "concat":
            return g.add("Concat", x, g.choice([x, g.input(g.normal(shape))]), axis=axis)
        case "split":
            count = {"num_outputs": 2} if g.opset >= 18 else {}
            return g.choice(g.add("Split", x, axis=axis, outputs=2, **count))
        case "gather":
            indices = np.int64(g.ints(g.randint(1, 4), 0, shape[axis] - 1))
            return g.add("Gather", x, g.weight(indices), axis=axis)
        case "blocks":
            return g.add(g.choice(["DepthToSpace", "SpaceToDepth"]), x, blocksize=2)
    need(rank == 4)
    grid = g.input(g.normal((shape[0], 3, 4, 2), 0.7))
    mode = ("bi" if g.opset < 20 else "") + g.choice(["linear", "cubic"])
    attributes = g.some(align_corners=1, padding_mode=g.choice(["border", "reflection"]))
    return g.add("GridSample", x, grid, mode=mode, **attributes)


@step(4)
def rarer(g, x):
    shape = g.shape(x)
    need(shape)
    rank, axis = len(shape), g.randrange(len(shape))
    match g.choice(["tile", "trilu", "einsum", "top", "mvn", "scatter", "cast", *["image"] * 3]):
        case "tile":
            return g.add("Tile", x, g.ints(rank, 1, 2))
        case "trilu":
            return g.add("Trilu", x, g.constant(g.randint(-2, 2), np.int64), **g.some(upper=0))
        case "einsum":
            w = g.weight(g.normal((3, shape[-1]), 0.5))
            return g.add("Einsum", x, w, equation=g.choice(["...i,ji->...j", "...i,ji->j..."]))
        case "top":
            need(g.opset >= 11)
            count = [g.randint(1, shape[axis])]
            return g.add("TopK", x, count, axis=axis, outputs=2, **g.some(largest=0))[0]
        case "mvn":
            need(g.dtype == np.float32 and g.arrays[x].std(axis).min() > 0.1)
            return g.add("MeanVarianceNormalization", x, axes=[axis])
        case "scatter":
            places = g.weight(g.numbers.integers(-shape[axis], shape[axis], shape))
            reduction = g.choice(["add", "max", "min"][: 3 if g.opset >= 18 else 1])
            return g.add("ScatterElements", x, places, x, axis=axis, reduction=reduction)
        case "cast":
            wide = g.add("Sigmoid", g.add("Cast", x, to=TensorProto.DOUBLE))
            return g.add("Cast", wide, to=helper.np_dtype_to_tensor_dtype(g.dtype))
    return of_an_image(g, x)


def of_an_image(g, x):
    """The operators that `cpu` leaves to `reference`."""
    need(len(g.shape(x)) == 4)
    (batch, channels, height, width), g.takes_other_feeds = g.shape(x), False
    match g.choice(["unpool", "align", "deform", "fold"]):
        case "unpool":
            need(x in g.dims or x in g.constants)  # Rounding could move a maximum.
            frame = {"kernel_shape": [2, 2], "strides": [2, 2]}
            sizes = [list(g.shape(x))] * g.chance()
            return g.add("MaxUnpool", *g.add("MaxPool", x, outputs=2, **frame), *sizes, **frame)
        case "align":
            corners = np.sort(g.numbers.uniform(0, 6, (3, 2, 2)), 1).reshape(3, 4)
            boxes = g.weight(corners.astype(g.dtype))
            attributes = g.some(output_height=2, sampling_ratio=2, spatial_scale=0.5, mode="max")
            return g.add("RoiAlign", x, boxes, g.ints(3, 0, batch - 1), **attributes)
        case "deform":
            w = g.weight(g.normal((3, channels, 2, 2), 0.4))
            offsets = g.input(g.normal((batch, 8, height + 1, width)))
            return g.add("DeformConv", x, w, offsets, pads=[1, 0, 1, 1])
    columns = g.add("Reshape", x, [batch, channels, -1])
    return g.add("Col2Im", columns, [height + channels - 1, width], [channels, 1])
