"""Each client library, used as its own manual shows: `programs.py ENGINE FOLDER`.

It pickles what they gave as FOLDER/ENGINE.pickle. "alone" is Bevel without the real package.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

TEXTS = ["An inference engine that you can open up.", "Short one", "Speed is the headline. " * 4]


def optimum_features(folder):
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(folder / "minilm")(
        TEXTS, padding=True, return_tensors="pt"
    )
    models = (
        ORTModelForFeatureExtraction.from_pretrained(
            folder / "minilm", subfolder="onnx", file_name="model.onnx", use_io_binding=binds
        )
        for binds in (False, True)
    )
    return [model(**tokens).last_hidden_state.numpy() for model in models]


def optimum_generation(folder):
    import torch
    from optimum.onnxruntime import ORTModelForCausalLM

    ids = torch.tensor([[0, 0, 5, 17, 40], [9, 3, 61, 8, 23]])
    options = {"max_new_tokens": 8, "output_logits": True, "return_dict_in_generate": True}
    results = []
    for binds in (False, True):
        model = ORTModelForCausalLM.from_pretrained(folder / "llama", use_io_binding=binds)
        assert model.use_io_binding == binds
        for beams in (1, 2):
            made = model.generate(ids, attention_mask=(ids > 0).long(), num_beams=beams, **options)
            results += [made.sequences.numpy(), torch.stack(made.logits).numpy()]
    return results


def sentence_transformers(folder):
    from sentence_transformers import SentenceTransformer

    options = {"file_name": "onnx/model.onnx"}
    model = SentenceTransformer(str(folder / "minilm"), backend="onnx", model_kwargs=options)
    return [model.encode(TEXTS)]


def fastembed(folder):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    source = ModelSource(hf="Xenova/all-MiniLM-L6-v2")
    TextEmbedding.add_custom_model("minilm", PoolingType.MEAN, True, source, dim=384)
    model = TextEmbedding("minilm", specific_model_path=str(folder / "minilm"), cache_dir=folder)
    return [np.stack(list(model.embed(TEXTS)))]


def scikit_learn(folder):
    """A table with text columns and gaps, classified into named labels."""
    import onnxruntime
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

    rng = np.random.default_rng(0)
    age = np.where(rng.random((90, 1)) < 0.1, np.nan, rng.normal(40, 9, (90, 1))).astype("f")
    city = rng.choice(["Oslo", "Lima", "Zürich"], (90, 1)).astype(object)
    size = rng.choice(["small", "large"], (90, 1)).astype(object)
    note = np.array([[" ".join(rng.choice(TEXTS[0].split(), 4))] for _ in range(90)], object)
    feeds = {"age": age, "city": city, "size": size, "note": note}
    labels = rng.choice(["keep", "drop", "ask"], 90)
    types = [(n, (FloatTensorType if n == "age" else StringTensorType)([None, 1])) for n in feeds]
    results = []
    for classifier in (LogisticRegression(), RandomForestClassifier(8, random_state=0)):
        columns = make_column_transformer(
            (make_pipeline(SimpleImputer(), StandardScaler()), [0]),
            (OneHotEncoder(handle_unknown="ignore"), [1]),
            (OrdinalEncoder(), [2]),
            (TfidfVectorizer(), 3),
        )
        pipeline = make_pipeline(columns, classifier).fit(np.hstack([*feeds.values()]), labels)
        model = to_onnx(pipeline, initial_types=types, options={TfidfVectorizer: {"locale": "C"}})
        session = onnxruntime.InferenceSession(model.SerializeToString())
        guesses, chances = session.run(None, feeds | {"city": np.where(age > 55, "Pune", city)})
        ports = [str(port) for port in (*session.get_inputs(), *session.get_outputs())]
        results += [guesses, np.array(ports), np.array([list(row) for row in chances])]
        results.append(np.array([list(row.values()) for row in chances]))
    return results


PROGRAMS = [optimum_features, optimum_generation, sentence_transformers, fastembed, scikit_learn]


def hide_the_real_package():
    """As if it had been uninstalled: neither its files nor its metadata are found."""
    from importlib.machinery import PathFinder

    find_spec, find_distributions = PathFinder.find_spec, PathFinder.find_distributions
    PathFinder.find_spec = lambda name, *rest: (
        None if name == "onnxruntime" else find_spec(name, *rest)
    )
    PathFinder.find_distributions = lambda *context: (
        found for found in find_distributions(*context) if found.name != "onnxruntime"
    )


def export_a_decoder(folder):
    import torch
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"vocab_size": 99, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = LlamaConfig(**sizes, **heads, initializer_range=0.3, pad_token_id=0)
    LlamaForCausalLM(config).save_pretrained(folder / "torch")
    model = ORTModelForCausalLM.from_pretrained(folder / "torch", export=True)
    model.save_pretrained(folder / "llama")


def main(engine, folder):
    if engine == "alone":
        hide_the_real_package()
    if engine == "onnxruntime":
        export_a_decoder(folder)
    else:
        import bevel.compat.onnxruntime

        bevel.compat.onnxruntime.install()
    results = {program.__name__: program(folder) for program in PROGRAMS}
    results["libraries"] = Path("/proc/self/maps").read_text()
    (folder / f"{engine}.pickle").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
