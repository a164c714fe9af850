"""Weights as the words that `jit.dot` takes."""

import numpy as np

from bevel.backends.cpu.int8.staging import converted
from bevel.graph import Array
from bevel.jit.dot import Factors
from bevel.jit.memory import Pointer
from bevel.jit.values import I32, Vec


def as_words(weights: Array, factors: Factors) -> Array:
    """Packs the last axis, with zeros to fill its last word."""
    *leading, length = weights.shape
    padded = np.zeros((*leading, length + -length % factors.terms), factors.weights)
    padded[..., :length] = weights
    return padded.view(I32)


def headers(weights: Array, bias: Array) -> Array:
    """[channel, word]: the channel's bias, and the sum of its weights."""
    return np.stack([bias, weights.reshape(len(weights), -1).sum(axis=1, dtype=I32)], axis=1)


HEADER_WORDS = 2


def first_sums(header: Pointer, stride: int, zero: Vec, factors: Factors, lanes: int) -> Vec:
    """Starting from this, products of the inputs add up as if their zero point were taken off."""
    shift = converted(zero, factors.inputs).to(I32)
    return header.load(lanes) - (header + stride).load(lanes) * shift
