"""A trained net as one value: all that a run's file must hold to apply it without its data."""

import dataclasses
import json
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from adn_jax.config.objects import Json
from adn_jax.models import ADN, MLP, Modular, Routing, Variables
from adn_jax.models.calling import is_stock
from adn_jax.models.interface import nested_tuples
from adn_jax.results.entry import Entry
from adn_jax.store.arrays import Arrays, flat_variables, named_leaves
from adn_jax.store.content import read_run, read_weights
from adn_jax.tasks import Split, Tasks
from adn_jax.tasks.sequence import Names, Scaling
from adn_jax.training.setup import Setup

_CLASSES: dict[str, Any] = {"ADN": ADN, "MLP": MLP, "Modular": Modular}
# A stock model has the defaults in these fields.
_LEFT_OUT = ("parent", "name", "trunk", "frozen_trunk", "module")
_SPLITS = ("train", "validation", "test")
_STATIC = [field.name for field in dataclasses.fields(Tasks) if field.metadata.get("static")]


class TrainedNet(NamedTuple):
    """What a run has learned, and what it needs to read new rows.

    Attributes:
        tasks: the cues, mean inputs, scaling, names and classes. Its rows may be mere zeros.
        model: our model, or None for a user's own, whose code is not stored.
        variables: the weights and masks, by their names in the file.
        strategy_state: the same of a strategy with gates, or None if the file lacks it.
        gates_by_task: whether the outputs depend on the strategy, or None if that is unknown.
        known_classes: a mask of the classes that it may answer with, if some are hidden.
        inference: the arrays of `State.inference`, if it has any.
    """

    tasks: Tasks
    model: nn.Module | None
    variables: Arrays
    strategy_state: Arrays | None
    gates_by_task: bool | None
    known_classes: np.ndarray | None
    inference: Arrays


def net_arrays(setup: Setup, model: object, variables: Variables, states: Arrays) -> Arrays:
    """Returns the arrays of a trained net, apart from those of `tasks_arrays`."""
    return {
        **flat_variables(variables),
        **states,
        "model": np.array(json.dumps(_model_to_json(model))),
        "net": np.array(json.dumps({"gates_by_task": setup.strategy.gates_by_task})),
    }


def tasks_arrays(tasks: Tasks) -> Arrays:
    """Returns all of the tasks but their rows and labels, of which it keeps only the shapes."""
    outline: dict[str, Json] = {name: getattr(tasks, name) for name in _STATIC}
    outline["x"] = [tasks.x.shape, str(tasks.x.dtype)]
    for name in _SPLITS:
        split: Split = getattr(tasks, name)
        labels = [split.labels.shape, str(split.labels.dtype)]
        outline[name] = [labels, np.asarray(split.counts).tolist(), split.padded]
    outline["trained_classes"] = _trained_classes(tasks)
    others = dataclasses.replace(tasks, x=None, **dict.fromkeys(_SPLITS))
    return named_leaves({"tasks": others}) | {"tasks": np.array(json.dumps(outline))}


def read_tasks(folder: Path, entry: Entry) -> Tasks | None:
    """Returns a run's tasks with zeros for rows, or None if its file does not describe them."""
    arrays = read_run(folder, entry, "tasks")
    if not arrays:
        return None
    outline = {
        key: nested_tuples(value) for key, value in json.loads(str(arrays.pop("tasks"))).items()
    }
    fields: dict[str, Any] = {name.removeprefix("tasks/"): array for name, array in arrays.items()}
    fields |= {name: outline[name] for name in _STATIC if name in outline}
    fields["names"] = Names(*outline["names"])
    if "scaling/mean" in fields:
        fields["scaling"] = Scaling._make(
            fields.pop(f"scaling/{name}", None) for name in Scaling._fields
        )
    for name in _SPLITS:
        (shape, dtype), counts, padded = outline[name]
        rows, labels = _zeros(shape[:2], "int32"), _zeros(shape, dtype)
        fields[name] = Split(rows, labels, np.array(counts, np.int32), padded)
    return Tasks(_zeros(*outline["x"]), **fields)


def read_model(folder: Path, entry: Entry) -> nn.Module | None:
    """Returns a run's model, or None if it is a user's own."""
    stored = json.loads(str(read_weights(folder, entry, "model")["model"]))
    if stored is None:
        return None
    fields = {name: nested_tuples(value) for name, value in stored.items() if name != "class"}
    if stored["class"] == "Modular":  # Up to format 3, this was stored only for regression.
        fields.setdefault("is_boolean", True)
    if fields.get("routing"):
        fields["routing"] = Routing(*fields["routing"])
    return _CLASSES[stored["class"]](**fields)


def gates_by_task(folder: Path, entry: Entry) -> bool | None:
    """Whether a run's outputs depend on its strategy. It is None if the file lacks the net."""
    arrays = read_run(folder, entry, "net")
    return json.loads(str(arrays["net"]))["gates_by_task"] if arrays else None


def read_net(folder: Path, entry: Entry, tasks: Tasks, hides_classes: bool) -> TrainedNet:
    """Reads a run's net. `tasks` are those of `read_tasks`, or else the run's real tasks."""
    model, variables = read_model(folder, entry), read_weights(folder, entry, "variables/")
    gates = gates_by_task(folder, entry)
    if gates is None:
        state, trained = None, _trained_classes(tasks)
    else:
        state = read_run(folder, entry, "strategy_state/") if gates else {}
        trained = json.loads(str(read_run(folder, entry, "tasks")["tasks"]))["trained_classes"]
    known = np.isin(np.arange(tasks.outputs), trained) if hides_classes and trained else None
    return TrainedNet(
        tasks, model, variables, state, gates, known, read_run(folder, entry, "inference")
    )


def _trained_classes(tasks: Tasks) -> list[int]:
    labels, counts = np.asarray(tasks.train.labels), np.asarray(tasks.train.counts)
    if labels.ndim > 2:
        return []
    return np.unique(labels[np.arange(labels.shape[1]) < counts[:, None]]).tolist()


def _model_to_json(model: Any) -> Json:
    if not is_stock(model):
        return None
    names = [f.name for f in dataclasses.fields(model) if f.name not in _LEFT_OUT]
    return {"class": type(model).__name__, **{name: getattr(model, name) for name in names}}


def _zeros(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """Returns zeros that take no memory."""
    return np.broadcast_to(np.zeros((), jax.dtypes.canonicalize_dtype(dtype)), shape)
