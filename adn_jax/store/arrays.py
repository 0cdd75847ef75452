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
import jax.numpy as jnp
import numpy as np

from adn_jax.errors import InputError
from adn_jax.models.interface import by_path
from adn_jax.store.files import replacing
from adn_jax.store.untested import packed_array, unpacked_array

Arrays = dict[str, np.ndarray]
# It takes a name, the stored array and the template's, whose shapes differ.
Resize = Callable[[str, np.ndarray, Any], np.ndarray]
_WEIGHTS = re.compile(r"^variables/((params|frozen)/)?")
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
    # This is what `np.savez` writes, but each array is made and packed only when its turn comes.
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, value in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, packed_array(name, value), allow_pickle=False)


def read_arrays(path: Path, wanted: Callable[[str], bool] = lambda name: True) -> Arrays:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            if wanted(name := member.removesuffix(".npy")):
                with archive.open(member) as file:
                    stored = np.lib.format.read_array(file, allow_pickle=False)
                    if file.read():  # The checksum is compared at the member's end.
                        raise zipfile.BadZipFile(f"{member} is longer than its array")
                arrays[name] = unpacked_array(stored)
    return arrays


def named_leaves(tree: Any) -> dict[str, Any]:
    """Names each leaf by its path, in the order of `jax.tree.leaves`."""
    return {path: _without_key_type(leaf) for path, leaf in by_path(tree).items()}


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _without_key_type(leaf: Any) -> Any:
    """Turns a random key, which NumPy cannot hold, into its data."""
    if not _is_key(leaf):
        return leaf
    if isinstance(leaf, jax.ShapeDtypeStruct):
        return jax.eval_shape(jax.random.key_data, leaf)
    return jax.random.key_data(leaf)


def filled(template: Any, arrays: Arrays, what: str, resize: Resize | None = None) -> Any:
    """Returns a pytree like `template` with the `arrays` that `named_leaves` would name so.

    `what` names their origin in an error.
    """
    return _filled(template, named_leaves(template), arrays, what, resize)


def filled_variables(template: Any, arrays: Arrays, resize: Resize | None = None) -> Any:
    """Does the same for `flat_variables`. A weight may be frozen in only one of the two."""
    stored = {_WEIGHTS.sub("", name): array for name, array in arrays.items()}
    wanted = {_WEIGHTS.sub("", name): leaf for name, leaf in flat_variables(template).items()}
    if unmatched := stored.keys() ^ wanted.keys():
        raise InputError(
            f"only one of the two models has {min(unmatched)}; use the stored model's settings"
        )
    return _filled(template, wanted, stored, "the stored model", resize)


def _filled(
    template: Any, wanted: Mapping[str, Any], arrays: Arrays, what: str, resize: Resize | None
) -> Any:
    leaves = []
    for (name, shaped), leaf in zip(wanted.items(), jax.tree.leaves(template), strict=True):
        array = arrays.get(name)
        if array is not None and array.shape != shaped.shape and resize:
            array = resize(name, array, shaped)
        if array is None or array.shape != shaped.shape:
            raise InputError(
                f"{what} has no {name} of shape {shaped.shape}, so one of your objects has "
                "changed; undo that, or use another folder"
            )
        if _is_key(leaf):
            array = jax.random.wrap_key_data(jnp.asarray(array), dtype=leaf.dtype)
        leaves.append(array)
    return jax.tree.unflatten(jax.tree.structure(template), leaves)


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
