"""A fingerprint of arrays."""

import hashlib
import json
from typing import Any

import jax
import numpy as np


def sha256(tree: Any) -> str:
    """The SHA-256 of the types, shapes and values of a pytree's leaves, in order."""
    digest = hashlib.sha256()
    for leaf in map(np.ascontiguousarray, jax.tree.leaves(tree)):
        digest.update(f"{leaf.dtype}{leaf.shape}".encode())
        digest.update(leaf.view(np.uint8).data)
    return digest.hexdigest()


def json_sha256(content: Any) -> str:
    return sha256(np.frombuffer(json.dumps(content, sort_keys=True).encode(), np.uint8))
