"""Three engines of language models behind one interface. Each imports only its own library.

`python decoders.py ENGINE PATH THREADS` is a user's whole process: a long prompt, and some tokens
after it. It prints its peak resident memory in megabytes.
"""

import ctypes
import json
import os
import sys

import numpy as np

LONG_PROMPT, NEW_TOKENS = 2048, 32
MAX_LENGTH = LONG_PROMPT + 2 * NEW_TOKENS


def prompt_of(length):
    return np.random.default_rng(0).integers(100, 30000, length).tolist()


class Bevel:
    def __init__(self, folder, threads):
        import bevel

        session = bevel.Session(f"{folder}/model.onnx", threads=threads, backends=["cpu"])
        self._generator = bevel.Generator(session, MAX_LENGTH)
        self.feed, self.rewind = self._generator.feed, self._generator.rewind

    def generate(self, count):
        """Computes `count` tokens, each the likeliest after the last."""
        for _ in self._generator.generate(max_new_tokens=count + 1):
            pass


class Genai:
    def __init__(self, folder, threads):
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime_genai as genai

        config, options = genai.Config(str(folder)), {"intra_op_num_threads": threads}
        config.overlay(json.dumps({"model": {"decoder": {"session_options": options}}}))
        self._model = genai.Model(config)
        self._parameters = genai.GeneratorParams(self._model)
        # The least length keeps it from stopping at the end of a text.
        search = {"max_length": MAX_LENGTH, "min_length": MAX_LENGTH, "do_sample": False}
        self._parameters.set_search_options(**search)
        self._generator = genai.Generator(self._model, self._parameters)

    def feed(self, tokens):
        self._generator.append_tokens(np.int32(tokens))
        return self._generator.get_logits().reshape(-1)

    def rewind(self, length):
        self._generator.rewind_to(length)

    def generate(self, count):
        for _ in range(count + 1):
            self._generator.generate_next_token()


class Llama:
    """Through its C interface, so that no time goes to Python's wrapper."""

    flash_attention = 0

    def __init__(self, path, threads):
        import llama_cpp

        self._api = api = llama_cpp
        llama_cpp._logger.set_verbose(False)
        api.llama_backend_init()
        model = api.llama_model_load_from_file(os.fsencode(path), api.llama_model_default_params())
        settings = api.llama_context_default_params()
        settings.n_ctx, settings.flash_attn_type = MAX_LENGTH, self.flash_attention
        settings.n_threads = settings.n_threads_batch = threads
        self._context = api.llama_init_from_model(model, settings)
        self._width = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))

    def feed(self, tokens):
        batch = self._api.llama_batch_get_one(
            ids := (ctypes.c_int32 * len(tokens))(*tokens), len(ids)
        )
        if self._api.llama_decode(self._context, batch):
            raise RuntimeError("llama.cpp could not decode")
        logits = self._api.llama_get_logits_ith(self._context, -1)
        self._logits = np.ctypeslib.as_array(logits, (self._width,))
        return self._logits

    def rewind(self, length):
        self._api.llama_memory_seq_rm(self._api.llama_get_memory(self._context), 0, length, -1)

    def generate(self, count):
        for _ in range(count):
            self.feed([int(self._logits.argmax())])


class FlashLlama(Llama):
    flash_attention = 1


ENGINES = {"bevel": Bevel, "genai": Genai, "llama": Llama, "llama-flash": FlashLlama}

if __name__ == "__main__":
    from first_result import peak_megabytes

    name, model_path, thread_count = sys.argv[1:]
    engine = ENGINES[name](model_path, int(thread_count))
    # In pieces, or onnxruntime-genai would hold the logits of the whole prompt.
    for piece in np.reshape(prompt_of(LONG_PROMPT), (-1, 512)).tolist():
        engine.feed(piece)
    engine.generate(NEW_TOKENS)
    print(peak_megabytes())
