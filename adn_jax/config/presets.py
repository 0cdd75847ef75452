"""The configs that ship with the package, and the loading of a config by name."""

import runpy
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from adn_jax.config.config_dicts import Config, changed_config, is_mapping, suggestion
from adn_jax.errors import InputError

# As in the dendrite paper, a task trains until it has generalised.
_UNTIL_LEARNED = {"train.target_accuracy": 0.99}
# What experiments/dendrites/choose_reading.py chose, where the dendrite paper is silent.
_PAPER_READING = _UNTIL_LEARNED | {
    "model.masks": "initial",
    "model.context_density": 1.0,
    "task.baseline_vectors": "c",
}
_MODULAR_ADDITION = _UNTIL_LEARNED | {
    "task.source": "modular_addition",
    "model.kappa": 0.05,
    "train.learning_rate": 5e-3,
    "train.weight_decay": 0.5,
    "train.batch_size": None,
    "train.max_epochs": 5000,
}
_BOOLEAN = {
    "variants": ("dense", "modular", "shared"),
    "seeds": 8,
    "task.source": "boolean",
    "task.train_fraction": 0.7,
    "task.input_noise": 0.1,
    "model.hidden": (72, 72, 72),
    "train.protocol": "multi_task",
    "train.optimizer": "adam",
    "train.betas": (0.9, 0.999),
    "train.batch_size": 16,
    "train.max_epochs": 1000,
    # These and the presets' own rates are the best of 18 settings by validation accuracy.
    "train.learning_rate": 0.01,
    "train.weight_decay": {"dense": 1e-3, "default": 1e-4},
}
_IMAGES = {
    "variants": ("mlp", "u_u"),
    "task.scenario": "domain",
    "task.context": "mean",
    "task.task_vector": "none",
    "task.train_fraction": 0.95,
    "model.kappa": 0.05,
    "model.dendrite_sparsity": 0.0,
    "model.context_density": 0.1,
    "train.learning_rate": {"mlp": 3e-6, "default": 5e-4},
    "train.weight_decay": 0.0,
    "train.betas": (0.9, 0.999),
    "train.batch_size": 256,
    "train.si_strength": 0.1,
    "train.max_epochs": {"mlp": 5, "default": 3},
}
# Each task gets a few neurons, which a one-hot context picks, so dense weights and one segment do.
_PROTECTED_IMAGES = _IMAGES | {
    "variants": ("u_u",),
    "task.context": "one_hot",
    "model.segments": 1,
    "model.weight_sparsity": 0.0,
    "model.context_density": 1.0,
    "train.strategy": ("protect",),
    "train.schedule": "cosine",
    "train.learning_rate": 5e-3,
    "train.weight_decay": 0.1,
    "train.max_epochs": 6,
}
# No task's length is known, so the rate cannot fall towards its end.
_STREAMED_IMAGES = _PROTECTED_IMAGES | {
    "train.protocol": "stream",
    "train.schedule": "constant",
}
_HUNDRED_PERMUTATIONS = {
    "task.source": "permuted_images",
    "task.num_tasks": 100,
    "model.hidden": (4096, 4096),
    "model.kappa": 40 / 4096,
    "train.protect_neurons": 40,
    "record.evaluate": "ends",
}

PRESETS: dict[str, tuple[str, dict[str, Any]]] = {
    "demo": (
        "a small Parity1: the MLP forgets, the ADN remembers",
        _UNTIL_LEARNED
        | {
            "variants": ("mlp", "u_u"),
            "seeds": 4,
            "task.num_bits": 16,
            "task.num_samples": 3000,
            "task.context_size": 100,
            "task.task_vector_size": 100,
            "model.hidden": (384, 384),
            "model.kappa": 0.025,
            "train.learning_rate": 2e-3,
        },
    ),
    "paper_parity1": ("the dendrite paper's four parities on disjoint bits", _PAPER_READING),
    "paper_parity2": (
        "its four parities on overlapping bits",
        _PAPER_READING | {"task.supports": "sliding"},
    ),
    "paper_addition": ("its addition modulo four primes", _PAPER_READING | _MODULAR_ADDITION),
    "parity1": (
        "Parity1 with weights that stay sparse; for the paper, use paper_parity1",
        _UNTIL_LEARNED,
    ),
    "parity2": (
        "Parity2 with weights that stay sparse; for the paper, use paper_parity2",
        _UNTIL_LEARNED | {"task.supports": "sliding"},
    ),
    "modular_addition_tuned": (
        "Modular Addition on small, quick nets, at other settings than the paper's",
        _MODULAR_ADDITION
        | {
            "task.task_vector_scale": 0.05,
            "model.hidden": (512, 512),
            "model.kappa": 0.2,
            "model.weight_sparsity": 0.0,
            "train.weight_decay": 0.25,
            "train.batch_size": 256,
            "train.max_epochs": 400,
        },
    ),
    "grokking_parity": (
        "one parity from 1,000 rows, on the small net of Merrill et al.",
        {
            "variants": ("mlp", "u_u"),
            "task.num_tasks": 1,
            "task.num_samples": 2000,
            "task.train_fraction": 0.5,
            "task.task_vector": "none",
            "model.hidden": (1000,),
            "train.optimizer": "sgd",
            "train.learning_rate": 0.1,
            "train.weight_decay": 0.01,
            "train.max_epochs": 300,
        },
    ),
    "boolean_12": (
        "Boolean tasks 1 and 2 at once: two XORs in common",
        _BOOLEAN | {"task.graphs": ("1", "2"), "model.hidden": (60, 60, 60)},
    ),
    "boolean_13": (
        "Boolean tasks 1 and 3 at once: no sub-function in common",
        _BOOLEAN
        | {
            "task.graphs": ("1", "3"),
            "train.learning_rate": {"dense": 0.03, "default": 0.01},
            "train.selection_rate": {"shared": 0.03, "default": 0.3},
        },
    ),
    "boolean_123": (
        "all three Boolean tasks at once",
        _BOOLEAN
        | {
            "task.graphs": ("1", "2", "3"),
            "train.learning_rate": {"dense": 0.02, "shared": 0.003, "default": 0.01},
        },
    ),
    "truth_table": (
        "fits your whole truth table (task.files) with a modular net, for 'adn probe' to export",
        _BOOLEAN
        | {
            "variants": ("modular",),
            "seeds": 1,
            "task.train_fraction": 1.0,
            "train.restarts": 64,
            "train.max_epochs": 3000,
            # What experiments/modular/truth_tables.py chose.
            "train.selection_rate": 0.001,
            "train.weight_decay": 1e-5,
        },
    ),
    "own_data": (
        "your tables or arrays in turn (task.files), under one head, with task vectors",
        {
            "variants": ("mlp", "u_u"),
            "task.source": "files",
            "task.standardise": True,
            "model.hidden": (512, 512),
            "model.kappa": 0.05,
            "train.learning_rate": 1e-3,
            "train.max_epochs": 30,
        },
    ),
    "permuted_mnist": (
        "ten pixel permutations of IDX images (task.files), as in Iyer et al.",
        _IMAGES | {"task.source": "permuted_images"},
    ),
    "split_mnist": (
        "five pairs of classes of IDX images (task.files)",
        _IMAGES | {"task.source": "split_images", "train.learning_rate": 5e-4},
    ),
    "permuted_mnist_100": (
        "a hundred pixel permutations of IDX images (task.files), under protect",
        _PROTECTED_IMAGES
        | _HUNDRED_PERMUTATIONS
        | {
            # What experiments/streams/hundred_tasks.py chose.
            "train.protect_candidates": 80,
            "train.learning_rate": 0.02,
        },
    ),
    "class_incremental": (
        "five pairs of classes of IDX images (task.files), with the task inferred by subspaces",
        _PROTECTED_IMAGES
        | {
            "seeds": 5,
            "task.source": "split_images",
            "task.scenario": "class",
            "task.inference": "subspaces",
            "task.subspace_centres": 32,  # What experiments/streams/classes_in_turn.py chose.
            "model.hidden": (512, 512),
            "model.kappa": 0.1,
            "train.protect_neurons": 100,
            "train.protect_candidates": 100,
        },
    ),
    "cold_start": (
        "a folder of images (task.files) in ten steps of classes, by lda on codes of their patches",
        {
            "variants": ("linear",),
            "seeds": 1,
            "task.source": "split_images",
            "task.num_tasks": 10,
            "task.class_order": "seed",
            "task.scenario": "class",
            "task.task_vector": "none",
            "task.train_fraction": 0.98,
            "task.features": "patches",
            "task.flips": True,
            "task.patch_filters": 3072,
            "train.strategy": ("lda",),
            "train.batch_size": 256,
            "train.max_epochs": 1,
            "record.evaluate": "seen",
            "train.lda_shrinkage": 0.01,  # What experiments/images/cold_start.py chose.
        },
    ),
    "stream_permuted": (
        "one pass over a hundred pixel permutations of IDX images (task.files), with none told",
        _STREAMED_IMAGES
        | _HUNDRED_PERMUTATIONS
        | {
            "train.protect_candidates": 40,
            # What experiments/streams/found_permutations.py chose.
            "train.learning_rate": 4e-3,
            "train.batch_size": 64,
        },
    ),
    "stream_classes": (
        "one pass over five pairs of classes of IDX images (task.files), with none told",
        _STREAMED_IMAGES
        | {
            "seeds": 5,
            "task.source": "split_images",
            "task.scenario": "class",
            "task.inference": "subspaces",
            "model.hidden": (1024, 1024),
            "model.kappa": 50 / 1024,
            "train.protect_neurons": 100,
            "train.protect_candidates": 100,
            "train.batch_size": 32,
            # What experiments/streams/found_classes.py chose.
            "task.subspace_centres": 16,
            "train.learning_rate": 1e-3,
        },
    ),
}


def preset_values(name: str) -> dict[str, Any]:
    if name not in PRESETS:
        hint = suggestion(name, PRESETS, "'adn list' shows the presets")
        raise InputError(f"unknown preset '{name}'; {hint}")
    _, values = PRESETS[name]
    return values


def preset(name: str, changes: Mapping[str, Any] | None = None) -> Config:
    """Returns a preset as a `ConfigDict`, which `run` takes.

    Args:
        name: one of the presets that `adn list` shows.
        changes: values by dotted key. Text is parsed as on the command line.

    >>> preset("parity1", {"model.kappa": 0.05}).model.kappa
    0.05
    """
    return changed_config({**preset_values(name), "preset": name}, changes or {})


def load_config(name: str, changes: Mapping[str, Any] | None = None) -> Config:
    """Returns a preset, or the result of a Python file's `get_config()`, with `changes`."""
    path = Path(name)
    if name in PRESETS or not (path.suffix or path.is_file()):
        return preset(name, changes)
    if path.suffix != ".py" or not path.is_file():
        raise InputError(f"{name} is not a Python file; pass a preset or a file with get_config()")
    # A config file may import its neighbours, and the package that it is part of.
    folders = path.resolve().parents
    outside = next(folder for folder in folders if not (folder / "__init__.py").exists())
    sys.path.extend({str(folders[0]), str(outside)})
    try:
        get_config = runpy.run_path(name, run_name="adn_config").get("get_config")
        config = get_config() if callable(get_config) else None
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == name]
        line = f", line {frames[-1].lineno}" if frames else ""
        raise InputError(f"{name}{line}: {type(error).__name__}: {error}") from error
    if not is_mapping(config):
        raise InputError(f"{name} needs a get_config() that returns a ConfigDict")
    return changed_config(config, changes or {})
