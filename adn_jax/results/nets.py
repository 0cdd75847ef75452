"""A trained net as one value: all that a run's file must hold to apply it without its data."""

import dataclasses
import json
from collections.abc import Sequence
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
from adn_jax.store.migrations import upgraded_clusters
from adn_jax.strategies.combination import kind_of
from adn_jax.tasks import Split, Tasks
from adn_jax.tasks.seen import Earlier, SeenTask
from adn_jax.tasks.sequence import SPLITS, Features, Names, Scaling
from adn_jax.training.setup import Setup

_CLASSES: dict[str, Any] = {"ADN": ADN, "MLP": MLP, "Modular": Modular}
# A stock model has the defaults in these fields.
_LEFT_OUT = ("parent", "name", "trunk", "frozen_trunk", "module")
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
    """Returns the arrays of a trained net, apart from those of its tasks."""
    facts = {"gates_by_task": setup.strategy.gates_by_task, "strategy": kind_of(setup.strategy)}
    return {
        **flat_variables(variables),
        **states,
        "model": np.array(json.dumps(_model_to_json(model))),
        "net": np.array(json.dumps(facts)),
    }


def tasks_arrays(tasks: Tasks) -> Arrays:
    """Returns all of the tasks but their rows and labels, of which it keeps only the shapes."""
    outline: dict[str, Json] = {name: getattr(tasks, name) for name in _STATIC}
    outline["x"] = [tasks.x.shape, str(tasks.x.dtype)]
    for name in SPLITS:
        split: Split = getattr(tasks, name)
        labels = [split.labels.shape, str(split.labels.dtype)]
        outline[name] = [labels, np.asarray(split.counts).tolist(), split.padded]
    outline["trained_classes"] = trained_classes(tasks)
    others = dataclasses.replace(
        tasks, **dict.fromkeys(("x", "groups", "digests", "arrivals", *SPLITS))
    )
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
    if outline.get("clusters"):  # Up to format 3, only clustered contexts were found.
        fields.setdefault("mean_cues", (("contexts", 1.0),))
    fields["names"] = Names(*outline["names"])
    fields["scaling"] = _taken_scaling(fields, "scaling/")
    if "features/shape" in fields:
        names = [name for name in fields if name.startswith("features/weights/")]
        weights = {name.rpartition("/")[2]: fields.pop(name) for name in names}
        shape, flips = fields.pop("features/shape"), fields.pop("features/flips")
        scaling = _taken_scaling(fields, "features/scaling/")
        fields["features"] = Features(shape, flips, weights, scaling)
    for name in SPLITS:
        (shape, dtype), counts, padded = outline[name]
        rows, labels = _zeros(shape[:2], "int32"), _zeros(shape, dtype)
        fields[name] = Split(rows, labels, np.array(counts, np.int32), padded)
    return Tasks(_zeros(*outline["x"]), **fields)


def _taken_scaling(fields: dict[str, Any], prefix: str) -> Scaling | None:
    if f"{prefix}mean" not in fields:
        return None
    return Scaling._make(fields.pop(prefix + name, None) for name in Scaling._fields)


def seen_arrays(seen: Sequence[SeenTask]) -> Arrays:
    """Packs a record into one array and an index. Tasks of the same rows share their parts."""
    parts: dict[bytes, tuple[int, int]] = {}
    end = 0

    def place(field: Any) -> Json:
        nonlocal end
        if not isinstance(field, np.ndarray):
            return field
        if (content := field.astype("<u8").tobytes()) not in parts:
            parts[content] = end, (end := end + len(field))
        return parts[content]

    index = [list(map(place, task)) for task in seen]
    return {
        "seen": np.array(json.dumps(index)),
        "seen/parts": np.frombuffer(b"".join(parts), "<u8"),
    }


def read_earlier(folder: Path, entry: Entry) -> Earlier | None:
    """Returns what a run's file says of its tasks, or None if it is of format 1 or 2."""
    if (tasks := read_tasks(folder, entry)) is None:
        return None
    arrays = read_run(folder, entry, "seen")

    def field(stored: Json) -> Any:
        return arrays["seen/parts"][slice(*stored)] if isinstance(stored, list) else stored

    index = json.loads(str(arrays["seen"])) if arrays else None
    seen = index and [SeenTask._make(map(field, task)) for task in index]
    return Earlier(tasks, seen, _stored_classes(folder, entry))


def _stored_classes(folder: Path, entry: Entry) -> list[int]:
    return json.loads(str(read_run(folder, entry, "tasks")["tasks"]))["trained_classes"]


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


def _fact(folder: Path, entry: Entry, name: str) -> Any:
    arrays = read_run(folder, entry, "net")
    return json.loads(str(arrays["net"])).get(name) if arrays else None


def gates_by_task(folder: Path, entry: Entry) -> bool | None:
    """Whether a run's outputs depend on its strategy. It is None if the file lacks the net."""
    return _fact(folder, entry, "gates_by_task")


def kind_of_strategy(folder: Path, entry: Entry) -> Json:
    """Returns the `kind_of` a run's strategy, which formats up to 3 did not store."""
    return _fact(folder, entry, "strategy")


def read_net(folder: Path, entry: Entry, tasks: Tasks, hides_classes: bool) -> TrainedNet:
    """Reads a run's net. `tasks` are those of `read_tasks`, or else the run's real tasks."""
    model, variables = read_model(folder, entry), read_weights(folder, entry, "variables/")
    gates = gates_by_task(folder, entry)
    if gates is None:
        state, trained = None, trained_classes(tasks)
    else:
        state = read_run(folder, entry, "strategy_state/") if gates else {}
        trained = _stored_classes(folder, entry)
    known = np.isin(np.arange(tasks.outputs), trained) if hides_classes and trained else None
    inference = upgraded_clusters(read_run(folder, entry, "inference"), tasks)
    return TrainedNet(tasks, model, variables, state, gates, known, inference)


def trained_classes(tasks: Tasks) -> list[int]:
    labels, counts = np.asarray(tasks.train.labels), np.asarray(tasks.train.counts)
    if labels.ndim > 2:
        return []
    earlier = np.flatnonzero(() if tasks.earlier_classes is None else tasks.earlier_classes)
    return np.union1d(labels[np.arange(labels.shape[1]) < counts[:, None]], earlier).tolist()


def _model_to_json(model: Any) -> Json:
    if not is_stock(model):
        return None
    names = [f.name for f in dataclasses.fields(model) if f.name not in _LEFT_OUT]
    return {"class": type(model).__name__, **{name: getattr(model, name) for name in names}}


def _zeros(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """Returns zeros that take no memory."""
    return np.broadcast_to(np.zeros((), jax.dtypes.canonicalize_dtype(dtype)), shape)
