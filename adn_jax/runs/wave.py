"""One wave of runs on the devices, and what has been recorded of them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from adn_jax.runs.checkpoints import Arrays
from adn_jax.training.learner import Run
from adn_jax.training.loop import Position
from adn_jax.training.sweep import Carry, Program, fetch

_STATE, _RECORDED = "state/", "recorded/"


def _named_leaves(tree: Any, prefix: str = "") -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {prefix + jax.tree_util.keystr(p, simple=True, separator="/"): x for p, x in leaves}


class Wave:
    """Fewer runs than the layout holds are padded with copies that never train."""

    def __init__(
        self, program: Program, runs: Sequence[Run], saved: Sequence[Arrays] | None = None
    ) -> None:
        self.program, self.size = program, len(runs)
        layout = program.layout
        is_padding = np.arange(layout.size) >= len(runs)
        self.runs = layout.place([*runs, *[runs[0]] * int(is_padding.sum())])
        self.recorded: list[dict[str, list[np.ndarray]]] = [defaultdict(list) for _ in runs]
        if saved is None:
            self.carry: Carry = program.start(self.runs, layout.place(list(is_padding)))
        else:
            self.carry = self._restore(saved, runs[0])
        self._look()
        if saved is None:
            for when in program.read:
                self._record(when, range(self.size))

    @property
    def finished(self) -> bool:
        return bool(self.position.finished.all())

    def advance(self, epochs: int) -> None:
        """Trains up to `epochs` more; once all runs have paused, goes on to their next stage."""
        program, before = self.program, self.position
        count = program.layout.place([np.int32(epochs)] * program.layout.size)
        self._update(program.advance, count)
        self._look()
        if "epoch" in program.read:
            self._record("epoch", np.flatnonzero(self.position.epoch > before.epoch))
        if self.position.paused.all() and not self.finished:
            self._update(program.close)
            self._record("task", np.flatnonzero(~self.position.finished))
            self._update(program.open_next)
            self._look()

    def saved(self) -> list[Arrays]:
        """All that each run needs to go on."""
        return [
            state | {_RECORDED + name: value for name, value in self.recordings(run).items()}
            for run, state in enumerate(self._per_run(self.carry, _STATE))
        ]

    def variables(self) -> list[Any]:
        return self._split(self.carry.state.trainee.variables)

    def recordings(self, run: int) -> Arrays:
        return {name: np.stack(values) for name, values in self.recorded[run].items()}

    def _split(self, tree: Any) -> list[Any]:
        tree = fetch(tree)
        return [jax.tree.map(lambda leaf, run=run: leaf[run], tree) for run in range(self.size)]

    def _per_run(self, tree: Any, prefix: str) -> list[Arrays]:
        return self._split(_named_leaves(tree, prefix))

    def _update(self, step: Any, *arguments: Any) -> None:
        self.carry = self.carry._replace(state=step(self.carry.state, self.runs, *arguments))

    def _look(self) -> None:
        position, curves = fetch((self.carry.state.position, self.carry.state.curves))
        self.position = Position(*(field[: self.size] for field in position))
        self.curves: np.ndarray = curves[: self.size]

    def _record(self, when: str, runs: Iterable[Any]) -> None:
        readings = fetch(self.program.read[when](self.carry, self.runs))
        if when == "epoch":
            readings["position"] = np.stack([self.position.stage, self.position.epoch], axis=1)
        for run in runs:
            for name, values in readings.items():
                self.recorded[run][f"{when}/{name}"].append(values[run])

    def _restore(self, saved: Sequence[Arrays], example: Run) -> Carry:
        template = jax.eval_shape(self.program.start_one, example, np.False_)
        names, structure = list(_named_leaves(template, _STATE)), jax.tree.structure(template)
        carries = [jax.tree.unflatten(structure, [arrays[n] for n in names]) for arrays in saved]
        for recorded, arrays in zip(self.recorded, saved, strict=True):
            for name in arrays.keys() - set(names):
                recorded[name.removeprefix(_RECORDED)] = list(arrays[name])
        state = carries[0].state
        idle = state._replace(position=state.position._replace(paused=np.True_, finished=np.True_))
        padding = [carries[0]._replace(state=idle)] * (self.program.layout.size - len(saved))
        return self.program.layout.place(carries + padding)
