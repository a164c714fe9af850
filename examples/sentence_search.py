"""Ranks the lines of a text file by how close their meaning is to a query, with MiniLM.

pip install "tokenizers>=1.0"
python sentence_search.py "how do I feed my pet?" lines.txt
"""

import argparse
from pathlib import Path

import numpy as np
from tokenizers import Padding, Tokenizer, Truncation

import bevel

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def embed(session, tokenizer, sentences):
    """One unit vector for each sentence: the mean of its tokens' states."""
    encodings = tokenizer.encode_batch(sentences)
    ids = np.array([encoding.ids for encoding in encodings])
    mask = np.array([encoding.attention_mask for encoding in encodings])
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    sums = (session.run(feeds)["last_hidden_state"] * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("query")
    parser.add_argument("lines", type=Path, help="a text file with one sentence a line")
    parser.add_argument("--model", default=f"hf://{REPOSITORY}/onnx/model.onnx")
    parser.add_argument("--tokenizer", help="a tokenizer.json; by default the model's own")
    args = parser.parse_args()

    session = bevel.Session(args.model)
    load = Tokenizer.from_file if args.tokenizer else Tokenizer.from_pretrained
    tokenizer = load(args.tokenizer or REPOSITORY)
    tokenizer.padding, tokenizer.truncation = Padding(), Truncation(max_length=256)
    tokenizer = tokenizer.compile()

    lines = [line for line in args.lines.read_text(encoding="utf-8").splitlines() if line.strip()]
    texts = [args.query, *lines]
    batches = [texts[start : start + 32] for start in range(0, len(texts), 32)]
    vectors = np.concatenate([embed(session, tokenizer, batch) for batch in batches])
    scores = vectors[1:] @ vectors[0]
    for index in np.argsort(-scores)[:5]:
        print(f"{scores[index]:.3f}  {lines[index]}")


if __name__ == "__main__":
    main()
