"""Embeddings made by hashing words, so that texts with words in common lie close together."""

import math
import zlib

from ratchet.sim.words import words

DEFAULT_DIMENSIONS = 256
MAX_DIMENSIONS = 4096
MAX_INPUTS = 2048


def embed(text: str, dimensions: int) -> list[float]:
    vector = [0.0] * dimensions
    for word in words(text) or {text}:
        vector[zlib.crc32(word.encode("utf-8", "replace")) % dimensions] += 1
    length = math.hypot(*vector)
    return [each / length for each in vector]
