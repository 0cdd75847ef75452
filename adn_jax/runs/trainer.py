"""Trains groups of runs wave by wave, and saves between chunks."""

import dataclasses
import json
import logging
import time
from collections.abc import Sequence
from typing import Any

import flax.traverse_util
import numpy as np

from adn_jax.errors import InputError, Interrupted
from adn_jax.runs.architectures import model_to_json, with_temperature
from adn_jax.runs.checkpoints import Checkpoints
from adn_jax.runs.config import RunSpec, Study
from adn_jax.runs.data import DataSource
from adn_jax.runs.fingerprint import describe
from adn_jax.runs.folder import RunFolder
from adn_jax.runs.hosts import largest, on_leader
from adn_jax.runs.plan import Group
from adn_jax.runs.progress import Progress
from adn_jax.runs.recipe import build_run, shapes
from adn_jax.runs.summary import summarise
from adn_jax.runs.wave import Wave
from adn_jax.training.learner import Run
from adn_jax.training.loop import CURVES
from adn_jax.training.sweep import Program

CHUNK_SECONDS = 1.0
log = logging.getLogger("adn_jax")


@dataclasses.dataclass
class Trainer:
    """`signals` fills with those that ask for a stop."""

    study: Study
    source: DataSource
    folder: RunFolder
    finished: set[str]
    checkpoint_seconds: float
    progress: Progress
    signals: list[int]

    def __post_init__(self) -> None:
        self.checkpoints = Checkpoints(self.folder.path)
        self.resumable = set(on_leader(self.checkpoints.verify))

    def train(self, group: Group) -> None:
        pending = [spec for spec in group.specs if spec.name not in self.finished]
        if not pending:
            return
        log.info(group._replace(specs=pending).summary())
        recipe, size = group.recipe, group.layout.size
        program = Program(
            recipe.loop, recipe.probes, group.layout, recipe.settings["train.precision"]
        )
        for resumed in (True, False):
            queue = [spec for spec in pending if (spec.name in self.resumable) == resumed]
            for start in range(0, len(queue), size):
                self._train_wave(group, program, queue[start : start + size], resumed)

    def _train_wave(
        self, group: Group, program: Program, specs: Sequence[RunSpec], resumed: bool
    ) -> None:
        names, saved = [spec.name for spec in specs], None
        runs = [build_run(self.study, spec, self.source) for spec in specs]
        if len(set(map(shapes, runs))) > 1:
            raise InputError("task.source must give every seed tasks of the same sizes")
        if resumed:
            log.info("resuming %d run(s) from a checkpoint", len(specs))
            restored = on_leader(lambda: self.checkpoints.restore(names))
            saved = [restored[name] for name in names]
        wave, saved_at = Wave(program, runs, saved), time.monotonic()
        every = group.recipe.settings["record.every"] if "epoch" in program.read else None
        epochs, stop = every or 1, 0
        while not wave.finished:
            started = time.monotonic()
            wave.advance(epochs)
            self.progress.update(specs, wave)
            now = time.monotonic()
            # A chunk's length never changes a result, so it can follow the clock.
            fitting = int(
                np.clip(epochs * CHUNK_SECONDS / (now - started), 1, min(8 * epochs, 1e7))
            )
            due = now - saved_at >= self.checkpoint_seconds
            epochs, due, stop = largest(every or fitting, due, max(self.signals, default=0))
            if (due or stop) and not wave.finished:
                self._save(dict(zip(names, wave.saved(), strict=True)))
                saved_at = time.monotonic()
                if stop:
                    raise Interrupted(stop)
        variables = wave.variables()
        on_leader(lambda: self._store(group, specs, runs, wave, variables))
        if stop:
            raise Interrupted(stop)

    def _save(self, runs: dict[str, Any]) -> None:
        def save() -> None:
            self.checkpoints.save(runs)
            self.checkpoints.prune(self.finished)

        on_leader(save)

    def _store(
        self,
        group: Group,
        specs: Sequence[RunSpec],
        runs: Sequence[Run],
        wave: Wave,
        variables: Sequence[Any],
    ) -> None:
        results = []
        for index, (spec, run, own) in enumerate(zip(specs, runs, variables, strict=True)):
            settings = self.study.settings_of(spec)
            model = with_temperature(group.recipe.model, settings["model.temperature"])
            arrays: dict[str, Any] = wave.recordings(index)
            arrays |= {
                f"curves/{name}": wave.curves[index, ..., i] for i, name in enumerate(CURVES)
            }
            status = "diverged" if wave.position.diverged[index] else "done"
            results.append(
                describe(spec._asdict())
                | {"status": status, "engine": group.recipe.engine}
                | summarise(settings, spec.seed, model, own, run.tasks, arrays)
            )
            if settings["record.weights"]:
                arrays |= flax.traverse_util.flatten_dict({"variables": own}, sep="/")
                arrays["model"] = json.dumps(model_to_json(model))
            self.folder.save_arrays(spec, arrays)
        self.folder.add(results)
        self.finished.update(spec.name for spec in specs)
        self.checkpoints.prune(self.finished)
        self.progress.finish(results)
