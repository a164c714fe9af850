"""Random damage to a file's bytes, to the fields of an ONNX message, and to feeds."""

import math

import numpy as np
import onnx
from google.protobuf.descriptor import FieldDescriptor

INTEGERS = [0, 1, 2, 3, 4, 5, 7, 17, -1, -2, -5, 255, 1 << 16, 1 << 31, 1 << 40, 1 << 62]
INTEGERS += [(1 << 31) - 1, -(1 << 31), (1 << 63) - 1, -(1 << 63)]
FLOATS = [0.0, -1.0, 0.3, 1e-40, 1e9, 3e38, math.inf, -math.inf, math.nan]
OPERATORS = sorted({s.name for s in onnx.defs.get_all_schemas() if not s.domain})
DTYPES = ["?", "i1", "u1", "i4", "i8", "u8", "f2", "f4", "f8", ">f4", ">i8", "c8", "U2", "O"]
ESCAPE = "\x1b[2J\n"
_NAMED_BY_OTHERS = (onnx.AttributeProto, onnx.FunctionProto)


def change_bytes(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 4])):
        at, length = random.randrange(len(data)), random.choice([1, 2, 4, 8])
        match random.randrange(6):
            case 0 | 1:
                data[at] ^= 1 << random.randrange(8)
            case 2:
                data[at] = random.choice([0, 1, 0x7F, 0x80, 0xFF])
            case 3:
                data[at : at + length] = random.randbytes(length)
            case 4:
                data[at:at] = data[random.randrange(len(data)) :][:length]
            case 5:
                del data[max(at, 1) : random.choice([at + length, len(data)])]
    return bytes(data)


def change_fields(data, random):
    """The result still parses, so it gets past the reader more often than damaged bytes do."""
    model = onnx.load_from_string(data)
    for _ in range(random.choice([1, 1, 2, 3])):
        fields = list(_fields(model))
        names = [value for _, field, value in fields if isinstance(value, str)]
        # Numbers are few among the names, and it is they that become sizes and addresses.
        weights = [4 if field.name in ("i", "ints", "raw_data") else 1 for _, field, _ in fields]
        [(message, field, value)] = random.choices(fields, weights)
        _change_field(message, field, value, names, random)
    if random.random() < 0.3:
        _add_escapes(model)
    return model.SerializeToString()


def _add_escapes(model):
    """To every name of a value, node or dim, so that the model means what it did."""
    for message, field, value in list(_fields(model)):
        if field.type != field.TYPE_STRING or isinstance(message, _NAMED_BY_OTHERS):
            continue
        if field.name in ("input", "output"):
            value[:] = [name and name + ESCAPE for name in value]
        elif field.name in ("name", "dim_param") and value:
            setattr(message, field.name, value + ESCAPE)


def _fields(message):
    for field, value in message.ListFields():
        yield message, field, value
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from _fields(inner)


def _change_field(message, field, value, names, random):
    if field.is_repeated:
        at = random.randrange(len(value))
        if not field.message_type and random.random() < 0.7:
            value[at] = _scalar(field, names, random)
        elif random.random() < 0.5:
            value.append(value[at])
        else:
            del value[at]
    elif field.message_type or random.random() < 0.1:
        message.ClearField(field.name)
    elif field.name == "raw_data" and message.data_type == message.INT64 and len(value) % 8 == 0:
        message.raw_data = _with_odd_element(np.frombuffer(value, np.int64), random).tobytes()
    elif field.name == "raw_data":
        message.raw_data = change_bytes(value or b"0", random)
    else:
        setattr(message, field.name, _scalar(field, names, random))


def _scalar(field, names, random):
    if field.name == "op_type":
        return random.choice(OPERATORS)
    if field.name in ("elem_type", "data_type", "version"):
        return random.randrange(28)
    match field.type:
        case FieldDescriptor.TYPE_STRING:
            return random.choice([*names, "", ESCAPE])
        case FieldDescriptor.TYPE_BYTES:
            return random.choice([b"", b"\xff", b"cubic", b"wrap", b"ii->i", b"...,...->..."])
        case FieldDescriptor.TYPE_FLOAT | FieldDescriptor.TYPE_DOUBLE:
            return random.choice(FLOATS)
        case FieldDescriptor.TYPE_ENUM:
            return random.choice(field.enum_type.values).number
        case FieldDescriptor.TYPE_INT64:
            return random.choice(INTEGERS)
    return random.randrange(256)


def change_feeds(feeds, random):
    feeds = dict(feeds)
    for name in random.sample(list(feeds), random.choice([1, len(feeds)])):
        feeds[name] = _change_array(feeds[name], random)
    if random.random() < 0.05:
        feeds[random.choice(["", "y", 3])] = feeds.pop(random.choice(list(feeds)))
    return feeds


def _change_array(array, random):
    match random.randrange(10):
        case 0 | 1 | 2:
            return _with_odd_element(array, random)
        case 3 | 4 | 5:
            sizes = [0, 1, 2, 17, 33]
            return np.resize(array, [random.choice([n, n, *sizes]) for n in array.shape])
        case 6:
            return random.choice([array[None], array.ravel(), array.T, np.flip(array)])
        case 7:
            with np.errstate(all="ignore"):
                return array.astype(random.choice(DTYPES))
        case 8 if array.ndim:
            shape = (1 << random.choice([10, 16, 40]), *array.shape[1:])
            return np.broadcast_to(np.zeros((), array.dtype), shape)
    return random.choice([array.tolist(), None, "text", [[1], [1, 2]], {}, 1 << 70])


def _with_odd_element(array, random):
    array = np.array(array)
    if array.size:
        odd = np.array(random.choice(FLOATS if array.dtype.kind == "f" else INTEGERS))
        with np.errstate(all="ignore"):
            array.flat[random.randrange(array.size)] = odd.astype(array.dtype)
    return array
