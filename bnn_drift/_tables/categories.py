"""Categories as inputs."""

import functools
import hashlib

import numpy as np

from bnn_drift._reading import MAX_CATEGORIES

# The network's shape must not depend on how many categories the future holds.
CATEGORY_WIDTH = 16


@functools.cache
def category_vectors() -> np.ndarray:
    """Unit vectors: one-hot for the first categories, then hashed signs. Missing, last, is zero."""
    digests = b"".join(hashlib.sha256(b"%d" % code).digest() for code in range(MAX_CATEGORIES))
    bits = np.frombuffer(digests, np.uint8).reshape(MAX_CATEGORIES, -1)[:, :CATEGORY_WIDTH] & 1
    vectors = (2.0 * bits - 1) / np.sqrt(CATEGORY_WIDTH)
    vectors[:CATEGORY_WIDTH] = np.eye(CATEGORY_WIDTH)
    return np.vstack([vectors, np.zeros(CATEGORY_WIDTH)]).astype(np.float32)
