"""Seeded feeds for the real models, at any size. The tests use them too."""

from typing import Any

import numpy as np

Feeds = dict[str, Any]


def minilm(batch: int, length: int, padded: bool = False, seed: int = 0) -> Feeds:
    """With `padded`, every row but the first ends early, after at least half of the length."""
    random = np.random.default_rng([seed, batch, length])
    lengths = random.integers((length + 1) // 2 if padded else length, length + 1, (batch, 1))
    lengths[0] = length
    mask = (np.arange(length) < lengths).astype(np.int64)
    return {
        "input_ids": random.integers(1000, 30000, (batch, length)) * mask,
        "attention_mask": mask,
        "token_type_ids": np.zeros_like(mask),
    }


def minilm_mixed() -> list[Feeds]:
    return [minilm(1, int(n)) for n in np.random.default_rng(0).permutation(range(5, 99, 3))]


def image(name: str, *shape: int, dtype: Any = np.float32, seed: int = 0) -> Feeds:
    random = np.random.default_rng([seed, *shape])
    if dtype == np.int8:
        return {name: random.integers(-128, 128, shape, dtype=np.int8)}
    return {name: random.random(shape, dtype=np.float32)}


def page(batch: int, side: int) -> Feeds:
    """Rows of dark strokes on white: on noise, a text detector's output is all but zero."""
    strokes = np.random.default_rng(side).random((batch, 1, side // 8, side // 2)) < 0.4
    strokes[:, :, np.arange(side // 8) % 6 < 3] = False
    ink = strokes.repeat(8, axis=2).repeat(2, axis=3).repeat(3, axis=1)
    return {"x": np.where(ink, -1, 1).astype(np.float32)}


def silero(batch: int = 1, rate: int = 16000, seed: int = 0) -> Feeds:
    """One chunk with its context, of a voice-like sound, and a state that is not zero."""
    random = np.random.default_rng([seed, batch, rate])
    time = np.arange(576 * rate // 16000) / rate
    pitch = random.uniform(100, 200, (batch, 1))
    voice = sum(np.sin(2 * np.pi * pitch * k * time) / k for k in range(1, 12))
    return {
        "input": (0.2 * voice + random.normal(0, 0.01, (batch, len(time)))).astype(np.float32),
        "state": random.normal(0, 0.1, (2, batch, 128)).astype(np.float32),
        "sr": np.array(rate, np.int64),
    }


def piper(phonemes: int = 60, seed: int = 0) -> Feeds:
    """These scales turn the model's noise off."""
    return {
        "input": np.random.default_rng([seed, phonemes]).integers(3, 120, (1, phonemes)),
        "input_lengths": np.array([phonemes], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


def whisper_start(frames: int = 1500) -> Feeds:
    """The merged decoder's first step: a prompt of three tokens, and an empty cache."""
    audio = np.random.default_rng(0).standard_normal((1, frames, 384), dtype=np.float32)
    empty = np.zeros((1, 6, 0, 64), np.float32)
    cache = {
        f"past_key_values.{layer}.{side}.{part}": empty
        for layer in range(4)
        for side in ("decoder", "encoder")
        for part in ("key", "value")
    }
    return {
        "input_ids": np.array([[50258, 50259, 50359]], np.int64),
        "encoder_hidden_states": audio,
        **cache,
        "use_cache_branch": np.array([False]),
    }


def whisper_step(feeds: Feeds, outputs: Feeds) -> Feeds:
    """The feeds that follow a step, decoding greedily. Only the first fills the encoder's cache."""
    is_first = not feeds["use_cache_branch"].item()
    cache = {
        name.replace("present", "past_key_values"): array
        for name, array in outputs.items()
        if name.startswith("present") and (is_first or "decoder" in name)
    }
    token = outputs["logits"][:, -1:].argmax(-1)
    return {**feeds, **cache, "input_ids": token, "use_cache_branch": np.array([True])}
