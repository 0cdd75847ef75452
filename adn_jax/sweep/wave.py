"""One wave: some runs that train side by side on a device, and what the host records of them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from adn_jax.array_types import Array, Device
from adn_jax.results.summary import Outcome
from adn_jax.store.arrays import Arrays, filled, named_leaves
from adn_jax.sweep.program import Inputs, Program, Warm
from adn_jax.training.setup import Setup
from adn_jax.training.state import EpochInfo, State

CURVES = EpochInfo._fields
_RECORDED = "recorded/"


class Record:
    """One run's curves and readings so far. They grow with the epochs trained."""

    def __init__(self) -> None:
        self.curves: list[np.ndarray] = [np.zeros((0, len(CURVES)), np.float32)]
        self.curve_tasks: list[np.ndarray] = [np.zeros(0, np.int32)]
        self.readings: dict[str, list[np.ndarray]] = defaultdict(list)

    @classmethod
    def restored(cls, saved: Arrays) -> "Record":
        record = cls()
        record.curves.append(saved["curves"])
        record.curve_tasks.append(saved["curve_tasks"])
        for name, stacked in saved.items():
            if name.startswith(_RECORDED):
                record.readings[name.removeprefix(_RECORDED)] = list(stacked)
        return record

    def add_readings(self, when: str, readings: Mapping[str, np.ndarray]) -> None:
        """Adds one moment's readings. Earlier ones that a checkpoint lacked become NaN."""
        all_series = {name: self.readings[f"{when}/{name}"] for name in readings}
        earlier = max(map(len, all_series.values()), default=0)
        for name, series in all_series.items():
            series += [readings[name] * np.float32("nan")] * (earlier - len(series))
            series.append(readings[name].copy())

    def epochs(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns each epoch's task, and the curves as `[epoch, curve]`."""
        return np.concatenate(self.curve_tasks), np.concatenate(self.curves)

    def saved(self) -> dict[str, Any]:
        tasks, curves = self.epochs()
        # These lists become arrays one at a time, as they are written.
        readings = {_RECORDED + name: series for name, series in self.readings.items()}
        return {"curves": curves, "curve_tasks": tasks, **readings}

    def finished(self, turns: int) -> tuple[dict[str, Any], np.ndarray]:
        """Returns the arrays that a run stores, and each task's number of epochs."""
        tasks, curves = self.epochs()
        epochs = np.bincount(tasks, minlength=turns)
        padded = np.full((turns, epochs.max(), len(CURVES)), np.nan, np.float32)
        padded[np.arange(epochs.max()) < epochs[:, None]] = curves
        arrays: dict[str, Any] = {
            name: np.stack(series) if name.startswith("task/") else series
            for name, series in self.readings.items()
        }
        for index, name in enumerate(CURVES):
            arrays[f"curves/{name}"] = padded[..., index]
        return arrays, epochs


class Position(NamedTuple):
    """The fields of `State` that say where each run stands."""

    task: np.ndarray
    epoch: np.ndarray
    task_done: np.ndarray
    finished: np.ndarray
    diverged: np.ndarray


def _fetch(tree: Any) -> Any:
    # They are copied, since on a CPU a view would pin a buffer that the next chunk wants to reuse.
    return jax.tree.map(np.array, tree)


def _of_run(tree: Any, run: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[run], tree)


class Wave:
    """The states of some runs on a device. Copies that never train fill the program's width.

    Args:
        inputs: those of each run.
        saved: each run's checkpoint, or none at all for runs that begin.
        warm_start: takes a run's place and its fresh state, and gives what it starts from.
    """

    def __init__(
        self,
        program: Program,
        device: Device,
        inputs: Sequence[Inputs],
        saved: Sequence[Arrays] = (),
        warm_start: Callable[[int, State], Warm] | None = None,
    ) -> None:
        self.program, self.device, self.size = program, device, len(inputs)
        self.inputs = self._place(inputs)
        is_padding = np.arange(program.width) >= self.size
        if not saved:
            self.records = [Record() for _ in inputs]
            self.state, self.references = self._call("start", self.inputs, is_padding, None)
            if warm_start:
                fresh = self.state.replace(opt_state=(), starts=None)
                given = self._place(
                    [warm_start(run, _of_run(fresh, run)) for run in range(self.size)]
                )
                self.state, self.references = self._call("start", self.inputs, is_padding, given)
        else:
            self.records = [Record.restored(arrays) for arrays in saved]
            state, self.references = self._place([self._restored(arrays) for arrays in saved])
            self.state = state.replace(
                task_done=state.task_done | is_padding, finished=state.finished | is_padding
            )
        self.position = self._position()
        if not saved:
            for when in program.moments:
                self._read(when, range(self.size))

    @property
    def finished(self) -> bool:
        return bool(self.position.finished.all())

    def advance(self, epochs: int, every: int | None) -> None:
        """Trains up to `epochs` more. A run whose task is then done goes on to its next.

        Per-epoch probes are read at multiples of `every`, and at a task's end.
        """
        before = self.position
        counts = np.full(self.program.width, epochs, np.int32)
        if every:
            counts[: self.size] = np.minimum(epochs, every - before.epoch % every)
        self.state, infos = self._call("advance", self.state, self.inputs, counts)
        curves = np.stack(_fetch(infos), axis=-1)
        self.position = now = self._position()
        trained = now.epoch - before.epoch
        for run in np.flatnonzero(trained):
            self.records[run].curves.append(curves[run, : trained[run]].copy())
            self.records[run].curve_tasks.append(np.full(trained[run], now.task[run], np.int32))
        if every:
            is_due = (trained > 0) & (now.task_done | (now.epoch % every == 0))
            self._read("epoch", np.flatnonzero(is_due))
        ending = np.flatnonzero(now.task_done & ~now.finished)
        if ending.size:
            self.state = self._call("end_task", self.state, self.inputs)
            self._read("task", ending)
            self.state = self._call("start_next", self.state, self.inputs)
            self.position = self._position()

    def saved(self) -> list[dict[str, Any]]:
        """Returns each run's checkpoint, which must be dropped before the next chunk."""
        held = named_leaves({"state": self.state, "references": self.references})
        # This makes no copy on a CPU and one from an accelerator, where `_fetch` makes one more.
        leaves = jax.tree.map(np.asarray, held)
        return [_of_run(leaves, run) | record.saved() for run, record in enumerate(self.records)]

    def outcomes(self, setup: Setup) -> list[Outcome]:
        # No chunk follows, so views will do.
        variables, places = jax.device_get((self.state.variables, self.state.place))
        outcomes = []
        for run, record in enumerate(self.records):
            arrays, epochs = record.finished(setup.protocol.turns(setup.tasks))
            diverged = self.position.diverged[run]
            own, place = _of_run((variables, places), run)
            outcomes.append(Outcome(own, arrays, epochs, diverged, setup.first_task, place))
        return outcomes

    def learned_states(self) -> list[Arrays]:
        """Returns the states of each run's strategy and task inference, as named arrays."""
        own = {"strategy_state": self.state.strategy_state, "inference": self.state.inference}
        states = jax.device_get(named_leaves(own))
        return [_of_run(states, run) for run in range(self.size)]

    def _call(self, name: str, *arguments: Any) -> Any:
        return self.program(name, self.device, *arguments)

    def _place(self, runs: Sequence[Any]) -> Any:
        padded = [*runs, *[runs[0]] * (self.program.width - len(runs))]

        def stack(first: Array, *others: Array) -> jax.Array:
            numpy = jnp if isinstance(first, jax.Array) else np  # NumPy cannot hold random keys.
            stacked = numpy.stack([first, *others]) if others else numpy.asarray(first)[None]
            return jax.device_put(stacked, self.device)

        return jax.tree.map(stack, *padded)

    def _position(self) -> Position:
        fields = _fetch([getattr(self.state, name) for name in Position._fields])
        return Position(*(field[: self.size] for field in fields))

    def _read(self, when: str, runs: Iterable[Any]) -> None:
        runs = list(runs)
        if not runs or when not in self.program.moments:
            return
        readings = _fetch(self._call(f"read_{when}", self.state, self.inputs, self.references))
        if when == "epoch":
            readings["position"] = np.stack([self.position.task, self.position.epoch], axis=1)
        for run in runs:
            self.records[run].add_readings(when, _of_run(readings, run))

    def _restored(self, saved: Arrays) -> Any:
        state, references = self.program.template
        restored = filled({"state": state, "references": references}, saved, "a checkpoint")
        return restored["state"], restored["references"]
