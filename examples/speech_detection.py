"""Prints where there is speech in a 16-bit WAV file, with Silero VAD.

The model is the file silero_vad/data/silero_vad.onnx of the silero-vad package.

python speech_detection.py silero_vad.onnx talk.wav
"""

import argparse
import sys
import wave

import numpy as np

import bevel

RATE, CHUNK, CONTEXT = 16000, 512, 64
SHORTEST_PAUSE = 0.3


def read_wav(path):
    """Mono samples at the model's rate."""
    with wave.open(path) as file:
        if file.getsampwidth() != 2:
            sys.exit(f"{path} is not 16-bit")
        frames = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        samples = frames.reshape(-1, file.getnchannels()).mean(axis=1) / 32768
        positions = np.arange(0, len(samples), file.getframerate() / RATE)
    return np.interp(positions, np.arange(len(samples)), samples).astype(np.float32)


def speech_probabilities(session, samples):
    """One for each chunk. The model also sees the end of the chunk before, and its own state."""
    padded = np.pad(samples, (CONTEXT, -len(samples) % CHUNK))
    state = np.zeros((2, 1, 128), np.float32)
    for start in range(0, len(samples), CHUNK):
        window = padded[None, start : start + CONTEXT + CHUNK]
        outputs = session.run({"input": window, "state": state, "sr": RATE})
        state = outputs["stateN"]
        yield outputs["output"].item()


def speech_spans(probabilities):
    spans = []
    for index in np.flatnonzero(np.fromiter(probabilities, float) > 0.5):
        start, end = index * CHUNK / RATE, (index + 1) * CHUNK / RATE
        if spans and start - spans[-1][1] < SHORTEST_PAUSE:
            start = spans.pop()[0]
        spans.append((start, end))
    return spans


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("wav")
    args = parser.parse_args()
    session = bevel.Session(args.model, threads=1)
    for start, end in speech_spans(speech_probabilities(session, read_wav(args.wav))):
        print(f"{start:.2f} s to {end:.2f} s")


if __name__ == "__main__":
    main()
