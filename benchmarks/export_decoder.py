"""`python export_decoder.py NAME OUT` makes SmolLM2 in 4 bits, for one engine or the other."""

import json
import subprocess
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = "config.json generation_config.json model.safetensors tokenizer.json tokenizer_config.json"
GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{name}_proj": f"attn_{name}" for name in "qkv"},
    **{f"mlp.{name}_proj": f"ffn_{name}" for name in ("gate", "up", "down")},
}


def build_onnx(weights, out):
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
    options = ["-p", "int4", "-e", "cpu", "--extra_options", "hf_token=false"]
    subprocess.run([*builder, "-i", weights, "-o", out, *options], check=True, cwd=weights)


def build_gguf(weights, out):
    """Every matrix is in Q4_0, so that a token reads as many bytes as in the ONNX file."""
    import gguf
    from safetensors.torch import load_file

    config, writer = (
        json.loads((weights / "config.json").read_text()),
        gguf.GGUFWriter(out, "llama"),
    )
    width = config["hidden_size"] // config["num_attention_heads"]
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    for name, tensor in load_file(weights / "model.safetensors").items():
        array = tensor.float().numpy()
        if "q_proj" in name or "k_proj" in name:  # It rotates neighbours, and not halves.
            array = (
                array.reshape(-1, 2, width // 2, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
            )
        for theirs, ours in GGUF_NAMES.items():
            name = name.replace(theirs, ours)
        kind = gguf.GGMLQuantizationType["Q4_0" if array.ndim == 2 else "F32"]
        writer.add_tensor(name, gguf.quants.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    file, destination = sys.argv[1], Path(sys.argv[2]).absolute()
    folder = destination.with_name("weights")
    for each in FILES.split():
        hf_hub_download(REPOSITORY, each, local_dir=folder)
    (build_gguf if file.endswith(".gguf") else build_onnx)(folder, destination)
