"""Turns pytrees into named arrays, and those into `.npz` files, whose checksums show damage."""

import re
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import chex
import flax.traverse_util
import jax
import numpy as np

from adn_jax.store.files import replacing

Arrays = dict[str, np.ndarray]
# Reading a damaged archive can raise any of these, since NumPy parses a header as Python.
DAMAGE = (
    OSError,
    ValueError,
    EOFError,
    SyntaxError,
    NotImplementedError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with replacing(path) as file:
        np.savez(file, **arrays)


def read_arrays(path: Path, wanted: Callable[[str], bool] = lambda name: True) -> Arrays:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            if wanted(name := member.removesuffix(".npy")):
                with archive.open(member) as file:
                    arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
                    if file.read():  # The checksum is compared at the member's end.
                        raise zipfile.BadZipFile(f"{member} is longer than its array")
    return arrays


def named_leaves(tree: chex.ArrayTree) -> dict[str, Any]:
    """Names each leaf by its path, in the order of `jax.tree.leaves`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def flat_variables(variables: chex.ArrayTree) -> dict[str, Any]:
    """Names each variable by its path, and marks places in lists for `nested_variables`."""
    flat = {}
    for path, leaf in jax.tree.leaves_with_path({"variables": variables}):
        steps = [
            str(step)
            if isinstance(step, jax.tree_util.SequenceKey)
            else jax.tree_util.keystr((step,), simple=True)
            for step in path
        ]
        flat["/".join(steps)] = leaf
    return flat


def nested_variables(flat: Mapping[str, Any]) -> Any:
    def with_lists(tree: Any) -> Any:
        if not isinstance(tree, dict):
            return tree
        if not all(re.fullmatch(r"\[\d+\]", key) for key in tree):
            return {key: with_lists(branch) for key, branch in tree.items()}
        length = 1 + max(int(key[1:-1]) for key in tree)
        return [with_lists(tree.get(f"[{index}]", ())) for index in range(length)]

    return with_lists(flax.traverse_util.unflatten_dict(dict(flat), sep="/")["variables"])
