"""One small language model in the forms that exporters give it, and in NumPy."""

import json

import numpy as np
import onnx
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.support import onnx_model, random_floats

VOCABULARY, HEADS, SHARED, WIDTH, LAYERS, POSITIONS = 50, 4, 2, 8, 2, 700
HIDDEN, KEYS = HEADS * WIDTH, SHARED * WIDTH
WEIGHTS = {
    "words": random_floats(VOCABULARY, HIDDEN),
    "places": random_floats(POSITIONS, HIDDEN),
    "head": random_floats(HIDDEN, VOCABULARY) / 4,
} | {
    f"w{name}{layer}": random_floats(HIDDEN, width, seed=10 * layer + seed) / 5
    for layer in range(LAYERS)
    for seed, (name, width) in enumerate(zip("qkvo", (HIDDEN, KEYS, KEYS, HIDDEN), strict=True))
}


def all_logits(tokens, window=POSITIONS, softcap=None, slope=0.0):
    """Those of every position, with no cache."""
    w = {name: array.astype("d") for name, array in WEIGHTS.items()}
    x, count = w["words"][tokens] + w["places"][: len(tokens)], len(tokens)
    ages = np.arange(count)[:, None] - np.arange(count)
    for layer in range(LAYERS):
        q, k, v = ((x @ w[f"w{n}{layer}"]).reshape(count, -1, WIDTH).swapaxes(0, 1) for n in "qkv")
        k, v = (np.repeat(each, HEADS // SHARED, axis=0) for each in (k, v))
        scores = q @ k.mT / np.sqrt(WIDTH)
        scores = softcap * np.tanh(scores / softcap) if softcap else scores
        weights = np.exp(scores - slope * abs(ages)) * ((ages >= 0) & (ages < window))
        mixed = weights / weights.sum(-1, keepdims=True) @ v
        x = x + mixed.swapaxes(0, 1).reshape(count, HIDDEN) @ w[f"wo{layer}"]
    return (x @ w["head"]).astype("f")


_START = """
    zero = Constant<value_int=0>() one = Constant<value_int=1>()
    ones = Constant<value_ints=[1]>() twos = Constant<value_ints=[2]>()
    old_ = Shape<start=2, end=3>(k0) old = Squeeze(old_)
    all_ = Shape<start=1>(attention_mask) all = Squeeze(all_)
    at = Range(old, all, one) word = Gather(words, input_ids) place = Gather(places, at)
    x0 = Add(word, place)
"""
_LENGTHS = """
    sum = ReduceSum<keepdims=0>(attention_mask, ones) last_ = Sub(sum, one)
    last = Cast<to=6>(last_) total = Cast<to=6>(all)
"""
_MASK = """
    key_at = Range(zero, all, one) query_at = Unsqueeze(at, ones) age = Sub(query_at, key_at)
    earlier = GreaterOrEqual(age, least_age) near = Less(age, window) seen_ = And(earlier, near)
    given = Cast<to=9>(attention_mask) seen = And(seen_, given)
    real_age = CastLike(age, slope) bias = Mul(real_age, slope) mask = Where(seen, bias, lowest)
"""
_SPELLED = """
    q4_# = Reshape(q#, by_heads) qt# = Transpose<perm=[0, 2, 1, 3]>(q4_#)
    k4_# = Reshape(kn#, by_heads) kt# = Transpose<perm=[0, 2, 1, 3]>(k4_#)
    v4_# = Reshape(vn#, by_heads) vt# = Transpose<perm=[0, 2, 1, 3]>(v4_#)
    kk# = Concat<axis=-2>(k#, kt#) vv# = Concat<axis=-2>(v#, vt#)
    k5_# = Unsqueeze(kk#, twos) ke# = Expand(k5_#, group) kr# = Reshape(ke#, all_heads)
    v5_# = Unsqueeze(vv#, twos) ve# = Expand(v5_#, group) vr# = Reshape(ve#, all_heads)
    turned# = Transpose<perm=[0, 1, 3, 2]>(kr#) raw# = MatMul(qt#, turned#) s# = Mul(raw#, scale)
    CAP masked# = Add(capped#, mask) p# = Softmax(masked#) mixed# = MatMul(p#, vr#)
    back# = Transpose<perm=[0, 2, 1, 3]>(mixed#) y# = Reshape(back#, joined)
"""
_BEFORE_LAYERS = {"grouped": _LENGTHS, "spelled": _MASK}
_ATTENTIONS = {
    "grouped": f"""y#, kk#, vv# = com.microsoft.GroupQueryAttention<num_heads={HEADS},
        kv_num_heads={SHARED}, local_window_size=WINDOW>(q#, kn#, vn#, k#, v#, last, total)""",
    "standard": f"""y#, kk#, vv# = Attention<q_num_heads={HEADS}, kv_num_heads={SHARED},
        is_causal=1>(q#, kn#, vn#, , k#, v#)""",
    "spelled": _SPELLED,
}


def decoder(form, window=POSITIONS, softcap=None, slope=0.0, causal=True, dtype="float32"):
    """A ModelProto. Without `causal`, it is as if traced on a single token."""
    cap = "c# = Div(s#, cap) t# = Tanh(c#) capped# = Mul(t#, cap)"
    attention = _ATTENTIONS[form].replace("WINDOW", str(window))
    layer = f"""q# = MatMul(x#, wq#) kn# = MatMul(x#, wk#) vn# = MatMul(x#, wv#)
        {attention.replace("CAP", cap if softcap else "capped# = Identity(s#)")}
        o# = MatMul(y#, wo#) xNEXT = Add(x#, o#)"""
    layers = [layer.replace("#", str(n)).replace("NEXT", str(n + 1)) for n in range(LAYERS)]
    real, names = dtype.removesuffix("32"), [f"{x}{n}" for n in range(LAYERS) for x in "kv"]
    width = "width" if form == "grouped" else WIDTH
    pasts = ", ".join(f"{real}[B, {SHARED}, P, {width}] {name}" for name in names)
    presents = ", ".join(f"{real}[B, {SHARED}, T, {width}] {n[0]}{n}" for n in reversed(names))
    text = f"""<ir_version: 11, opset_import: ["": 23, "com.microsoft": 1]>
        g (int64[B, S] input_ids, int64[B, T] attention_mask, {pasts})
        => ({real}[B, S, {VOCABULARY}] logits, {presents}) {{
        {_START} {_BEFORE_LAYERS.get(form, "")} {" ".join(layers)}
        logits = MatMul(x{LAYERS}, head) }}"""
    numbers = {
        "slope": -slope,
        "lowest": np.finfo(dtype).min,
        "scale": WIDTH**-0.5,
        "cap": softcap or 1,
    }
    return onnx_model(
        text,
        **{name: np.asarray(x, dtype) for name, x in (WEIGHTS | numbers).items()},
        window=np.int64(window),
        least_age=np.int64(0 if causal else -POSITIONS),
        by_heads=np.int64([0, 0, -1, WIDTH]),
        group=np.int64([1, 1, HEADS // SHARED, 1, 1]),
        all_heads=np.int64([0, HEADS, -1, WIDTH]),
        joined=np.int64([0, 0, HIDDEN]),
    )


def merged(model):
    """As Optimum joins a model with its form that has no past. Here that form must not be run."""
    graph, make = model.graph, onnx.helper
    cached = make.make_graph(graph.node, "cached", [], graph.output)
    nodes = [make.make_node("Neg", ["k0"], [f"first_{x.name}"]) for x in graph.output]
    results = [make.make_empty_tensor_value_info(node.output[0]) for node in nodes]
    outputs = [make.make_value_info(f"{x.name}_", x.type) for x in graph.output]
    branches = {"then_branch": cached, "else_branch": make.make_graph(nodes, "first", [], results)}
    choice = make.make_node("If", ["use_cache_branch"], [x.name for x in outputs], **branches)
    flag = make.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    whole = make.make_graph([choice], "g", [*graph.input, flag], outputs, graph.initializer)
    return make.make_model(whole, opset_imports=model.opset_import, ir_version=model.ir_version)


TEMPLATE = """{{ bos_token }}{% for m in messages %}
{{ m.role }} {% generation %}{{ m.content }}{% endgeneration %} {{ eos_token }}
{% endfor %}{% if add_generation_prompt %}assistant{% endif %}"""
WORDS = [
    "<s>",
    "</s>",
    "?",
    "system",
    "user",
    "assistant",
    *(f"w{n}" for n in range(6, VOCABULARY)),
]


def save_folder(folder, model="model.onnx", words=WORDS):
    """A chat model whose tokens are the `words`."""
    (folder / model).parent.mkdir(parents=True)
    onnx.save(decoder("grouped"), folder / model)
    vocabulary = {word: index for index, word in enumerate(words)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(words[:2])
    tokenizer.save(str(folder / "tokenizer.json"))
    special = {"bos_token": {"content": words[0]}, "eos_token": words[1]}
    (folder / "tokenizer_config.json").write_text(json.dumps(special | {"chat_template": TEMPLATE}))
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": POSITIONS}))
    return folder


def greedy(prompt, count, stop=()):
    tokens = list(prompt)
    while len(tokens) < len(prompt) + count:
        if (token := int(all_logits(tokens)[-1].argmax())) in stop:
            break
        tokens.append(token)
    return tokens[len(prompt) :]
