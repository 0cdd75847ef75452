"""Applies a trained net to a user's rows, and exports it."""

import functools
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from adn_jax.config.learners import build_learner
from adn_jax.config.messages import naming_config_keys
from adn_jax.config.settings import Settings
from adn_jax.core import Learner
from adn_jax.errors import InputError, explained, listed
from adn_jax.losses import HIDDEN_LOGIT
from adn_jax.randomness import seed_key_data
from adn_jax.readers.new_rows import Wanted, values_of_rows
from adn_jax.results.nets import TrainedNet
from adn_jax.store.arrays import Arrays, filled, filled_variables
from adn_jax.store.outputs import output_file
from adn_jax.strategies.base import Memory
from adn_jax.strategies.xdg import Masks
from adn_jax.tasks import encoding, features
from adn_jax.tasks.datasets import name_of
from adn_jax.training import checks, evaluation, loop
from adn_jax.training.finding import as_found
from adn_jax.training.setup import Setup
from adn_jax.training.state import State

Task = int | str | ArrayLike | None
# The model always gets so many rows at once, so it need not cope with a symbolic batch.
_BLOCK_ROWS = 64
_CALL_ROWS = 4096  # One call to the device takes at most so many rows.
_OTHER_FORMATS = (
    *(".onnx", ".pt", ".pth", ".pb", ".h5", ".keras", ".tflite", ".safetensors", ".pkl"),
    *(".npz", ".npy", ".json", ".csv", ".py"),
)
_PLATFORMS = ("cpu", "cuda", "tpu")
# Outputs depend on none of these, so a user's objects in them need not be at hand.
_FOR_PREDICTION = {
    "train.loss": None,
    "train.engine": "dense",
    "task.unseen_classes": "keep",
}


@naming_config_keys()
def restored(net: TrainedNet, model: object, settings: Settings) -> tuple[Learner, State]:
    """Returns a learner of the net, and the state after its last task. That state cannot train."""
    changes: dict[str, Any] = {
        "train.first_task": None,
        "train.restarts": 1,
        "train.target_accuracy": None,
        "train.learned_accuracy": 1,
    }
    if net.gates_by_task is False:
        changes["train.strategy"] = ("none",)
    if settings["train.protocol"] == "stream" and net.tasks.clusters is None:
        changes["train.protocol"] = "continual"  # Up to format 3, a stream told the net its tasks.
    if net.tasks.clusters and not any(
        name.startswith("inference/summaries") for name in net.inference
    ):
        changes |= {"task.inference": "mean", "task.inference_on": "inputs"}
    learner = build_learner({**settings, **changes}, model, {})
    # The run has passed its checks, under the version that trained it.
    start = functools.partial(learner.call, loop.init, is_checked=True)
    state: State = jax.eval_shape(start, net.tasks, seed_key_data(0))
    setup = learner.setup(net.tasks)
    strategy_state = ()
    if setup.strategy.gates_by_task:
        assert net.strategy_state is not None
        strategy_state = _stored_state(state.strategy_state, net.strategy_state)
    variables = filled_variables(state.variables, net.variables)
    inference = filled({"inference": state.inference}, net.inference, "the run's file")["inference"]
    rest = state.replace(variables={}, opt_state=(), strategy_state=(), best_params=None)
    rest = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), rest)
    return learner, rest.replace(
        variables=variables,
        strategy_state=strategy_state,
        inference=inference,
        task=np.int32(setup.protocol.turns(net.tasks) - 1),
        epoch=np.int32(setup.max_epochs),
    )


def _stored_state(shapes: Memory, stored: Arrays) -> Memory:
    """Fills in a strategy's state. The file says which masks `xdg` had, whatever it draws now."""

    def as_stored(path: jax.tree_util.KeyPath, part: Any) -> Any:
        prefix = jax.tree_util.keystr(path, simple=True, separator="/")
        if isinstance(part, Masks):
            return Masks(Masks(stored).under(f"{prefix}/"), part.biases)
        return part

    template = jax.tree.map_with_path(
        as_stored, {"strategy_state": shapes}, is_leaf=lambda part: isinstance(part, Masks)
    )
    return filled(template, stored, "the run's file")["strategy_state"]


class Predictor:
    """A trained net with its scaling, cues and classes. `Results.predictor` returns one.

    Call it on rows as they stand in your file, without their labels, to get the net's outputs.
    A data frame's columns are matched by name. Categories go by their names, and holes are NaN.

    Attributes:
        features: the names of a row's columns in their order, if the data had any.
        classes: the label of each output, or None for bits and values.
        task_names: each task's value in the task column, if there was one.
        needs_task: whether a call must give the task, since the net cannot infer it.

    >>> import adn_jax as adn
    >>> x = np.linspace(-5, 5, 200)[:, None]
    >>> changes = {"task.source": [(x, np.where(x[:, 0] > 0, "high", "low"))], "seeds": 1}
    >>> config = adn.preset("own_data", changes | {"variants": "mlp", "model.hidden": 32})
    >>> adn.run(config, quiet=True).predictor().classify([[-4.0], [4.0]]).tolist()
    ['low', 'high']
    """

    def __init__(self, net: TrainedNet, model: object, settings: Settings) -> None:
        self.tasks = net.tasks
        self.features, self.task_names = net.tasks.names.features, net.tasks.names.tasks
        self.classes = net.tasks.classes
        self._known_classes = net.known_classes
        self._has_mean_cues = settings["task.context"] == "mean" or bool(net.tasks.clusters)
        self._learner, state = restored(net, model, {**settings, **_FOR_PREDICTION})
        self._state = jax.device_put(state)
        setup = self._learner.setup(net.tasks)
        self.needs_task = evaluation.needs_task(setup)
        # A found task has no name that the user would know.
        self.infers_task = setup.infers_task and not setup.finds_tasks
        self._jitted = jax.jit(self._apply)
        made, shape = net.tasks.features, encoding.row_shape(net.tasks)
        with naming_config_keys():
            self._function = made and features.function_of(made, settings["task.features"])
        # A row becomes features, and then outputs.
        cells = max(net.tasks.x.shape[1], net.tasks.model_outputs)
        self.wanted = Wanted(
            encoding.count_columns(net.tasks),
            net.tasks.names,
            cells_per_row=cells,
            shape=shape if len(shape) > 1 else None,
        )

    def __call__(self, rows: ArrayLike, task: Task = None) -> np.ndarray:
        """Returns the outputs `[row, output]`, which are logits, or values in your unit.

        Args:
            rows: an array or a data frame.
            task: the task of all rows, or of each: its number from 0, or as text its value in the
                task column. Without it, each row's task is inferred.
        """
        return np.concatenate([outputs for outputs, _ in self._in_blocks(rows, task)])

    def classify(self, rows: ArrayLike, task: Task = None) -> np.ndarray:
        """Returns each row's label as your data has it. The arguments are those of a call."""
        blocks = self._in_blocks(rows, task)
        return np.concatenate([self.labels(y, None if task is None else own) for y, own in blocks])

    def _in_blocks(self, rows: ArrayLike, task: Task) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        with naming_config_keys():
            values = values_of_rows(rows, self.wanted)
            numbers = None if task is None else self.task_numbers(task, len(values))
            for start in range(0, len(values), _CALL_ROWS):
                block = slice(start, start + _CALL_ROWS)
                yield self.on_values(values[block], None if numbers is None else numbers[block])

    def on_values(
        self, values: np.ndarray, tasks: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the outputs for rows of values, and the task that each was taken for."""
        if tasks is None:
            self._check_can_infer()
        x = encoding.checked_features(values, self.tasks.names, self.tasks.scaling)
        if self._function:
            blocks = np.split(x, range(features.BLOCK_ROWS, len(x), features.BLOCK_ROWS))
            x = np.concatenate([self._features(block, np) for block in blocks])
        # Only a few sizes are compiled, so a short last part is filled up with its last row.
        size = min(_CALL_ROWS, max(_BLOCK_ROWS, 1 << (len(x) - 1).bit_length()))
        parts = []
        for start in range(0, len(x), size):
            part = np.minimum(np.arange(start, start + size), len(x) - 1)
            given = None if tasks is None else tasks[part]
            parts.append(jax.device_get(self._jitted(self._state, x[part], given)))
        outputs, tasks = (np.concatenate(arrays)[: len(x)] for arrays in zip(*parts, strict=True))
        return encoding.in_users_unit(outputs, self.tasks.scaling), tasks

    @naming_config_keys()
    def _features(self, x: Any, xp: ModuleType) -> Any:
        assert self._function and self.tasks.features
        return features.scaled(self._function, self.tasks.features, x, xp)

    def _check_can_infer(self) -> None:
        scaling = self.tasks.scaling
        if self.tasks.columns is not None and scaling is not None and np.ptp(scaling.mean) > 0:
            raise InputError(
                "this net scales each feature by itself, so a permuted row needs its task; give one"
            )

    def labels(self, outputs: np.ndarray, tasks: np.ndarray | None = None) -> np.ndarray:
        """Turns outputs into labels. Where tasks share their outputs, `tasks` says whose to use."""
        if self.tasks.train.labels.ndim > 2:
            values = outputs if self.does_regression else (outputs > 0).astype(int)
            return values[:, 0] if values.shape[1] == 1 else values
        if self.classes is None:
            return outputs.argmax(axis=1)
        groups = self.tasks.names.class_groups
        if tasks is None or not groups:
            return _as_in_the_data(self.classes)[outputs[:, : len(self.classes)].argmax(axis=1)]
        sizes = np.array([len(group) for group in groups])
        is_own = np.arange(outputs.shape[1]) < sizes[tasks, None]
        places = (np.cumsum(sizes) - sizes)[tasks] + np.where(is_own, outputs, -np.inf).argmax(1)
        return _as_in_the_data([name for group in groups for name in group])[places]

    @property
    def does_regression(self) -> bool:
        return self.tasks.train.labels.dtype.kind == "f"

    @naming_config_keys()
    def export(self, path: str | os.PathLike[str], task: int | str | None = None) -> None:
        """Writes the net as one file, which `jax.export.deserialize` loads without adn-jax.

        The loaded net is called as `call(rows)` on float32 rows `[row, column]`, or as
        `call(rows, task)` if it `needs_task`. `exported_columns` says what each column holds.

        Args:
            path: the file to write.
            task: builds one task into the file, so that calls give none.
        """
        if (ending := Path(path).suffix.lower()) in _OTHER_FORMATS:
            raise InputError(
                f"an export is in JAX's own format, not {ending}; end its name in .jax"
            )
        has_means = self.tasks.means is not None or self._has_mean_cues
        if has_means and np.any(np.asarray(self.tasks.train.counts) == 1):
            raise InputError(
                "a task has one training row, which its mean input would give away; train on more"
            )
        fixed = None if task is None else self.task_numbers(task, 1)[0]
        if task is None and not self.needs_task:
            self._check_can_infer()
        names, scaling = self.tasks.names, self.tasks.scaling
        if scaling is not None:
            scaling = scaling._replace(mean=scaling.mean - encoding.offsets(scaling))

        def net(rows: jax.Array, task: Any = fixed) -> jax.Array:
            tasks = None if task is None else jnp.broadcast_to(task, rows.shape[:1])
            x = encoding.features_of(rows, names, scaling, jnp)
            x = self._features(x, jnp) if self._function else x
            return encoding.in_users_unit(self._apply(self._state, x, tasks)[0], scaling)

        shape = (*jax.export.symbolic_shape("rows"), self.wanted.width)
        arguments = [jax.ShapeDtypeStruct(shape, np.float32)]
        if self.needs_task and task is None:
            arguments.append(jax.ShapeDtypeStruct((), np.int32))
        with explained("exporting the model", "jax.export cannot store callbacks or custom calls"):
            exported = jax.export.export(jax.jit(net), platforms=_PLATFORMS)(*arguments)
        with output_file(Path(path)) as file:
            file.write(exported.serialize())

    @property
    def exported_columns(self) -> list[str]:
        """Says for each column of an export's rows which number stands for a cell."""
        names, width = self.tasks.names, self.wanted.width
        described = list(names.features or map(str, range(width)))
        entries = math.prod(encoding.row_shape(self.tasks))
        offsets = np.broadcast_to(encoding.offsets(self.tasks.scaling), entries)
        for column, offset in zip(encoding.number_columns(names, width), offsets, strict=False):
            described[column] += f" minus {offset:.0f}" if offset else ""
        for column, categories in enumerate(names.categories):
            codes = ", ".join(f"{code} for {name}" for code, name in enumerate(categories))
            described[column] += f": {codes}" if codes else ""
        return described

    def _apply(
        self, state: State, rows: jax.Array, task: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        outputs, task = self._learner.call(_on_features, self.tasks, state, rows, task)
        if self._known_classes is not None:
            outputs = jnp.where(self._known_classes, outputs, HIDDEN_LOGIT)
        return outputs, task

    def task_numbers(self, task: Task, rows: int) -> np.ndarray:
        """Returns the number of each row's task, which is given as for a call."""
        given = np.asarray(task)
        if given.shape not in ((), (rows,)):
            raise InputError(f"give one task, or one for each of {rows} rows, not {given.shape}")
        if given.dtype.kind in "OU":
            names = self.task_names or [str(number) for number in range(self.tasks.num_tasks)]
            distinct, places = np.unique(given.astype(str), return_inverse=True)
            if unknown := [name for name in distinct if name not in names]:
                raise InputError(f"there is no task '{unknown[0]:.40}'; use {listed(names)}")
            given = np.array([names.index(name) for name in distinct])[places]
        else:
            for number in map(name_of, np.unique(given).tolist()):
                if number in self.task_names and str(self.task_names.index(number)) != number:
                    raise InputError(
                        f"the task {number} could be a name or count from 0; give its name as "
                        f"text, such as '{number}' or column.astype(str)"
                    )
        checks.check_task_numbers(self.tasks, given)
        return np.broadcast_to(given.astype(np.int32), rows)


def _on_features(
    setup: Setup, state: State, x: jax.Array, task: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    """Finds the rows' tasks, and returns the outputs and those tasks."""
    tasks, count = setup.tasks, x.shape[0]
    if task is not None and tasks.columns is not None:
        x = jnp.take_along_axis(x, jnp.asarray(tasks.columns)[task], axis=1)
    # A net that has found its tasks knows no true one.
    cue = evaluation.inferred_tasks(setup, state, x) if task is None or setup.finds_tasks else task
    # Sorted by task, most blocks need only one pass through the model.
    order = jnp.argsort(cue)
    places = jnp.arange((count + _BLOCK_ROWS - 1) // _BLOCK_ROWS * _BLOCK_ROWS)
    blocks = order[jnp.minimum(places, jnp.asarray(count) - 1)].reshape(-1, _BLOCK_ROWS)
    of_block = functools.partial(evaluation.outputs_by_task, *as_found(setup, state))
    outputs = jax.lax.map(lambda block: of_block(x[block], cue[block]), blocks)
    return outputs.reshape(-1, tasks.outputs)[jnp.argsort(order)], cue if task is None else task


def _as_in_the_data(names: Sequence[str]) -> np.ndarray:
    """Returns labels as whole numbers if they all are, and otherwise as text."""
    is_number = all(name.removeprefix("-").isdecimal() and str(int(name)) == name for name in names)
    return np.array([int(name) for name in names] if is_number else names)
