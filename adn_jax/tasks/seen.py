"""What a net has seen of its tasks, as digests, by which a later run knows their rows again.

Rows are hashed once they are encoded. A run that goes on takes over the encoding, so a row has the
same digest whatever file, column order or place it comes in. Features are not hashed, since their
last bits differ between machines.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adn_jax.tasks.assembly import Rows
from adn_jax.tasks.sequence import SPLITS, Tasks

_BLOCK_CELLS = 2**16
_NOTHING = np.zeros(0, np.uint64)


class SeenTask(NamedTuple):
    """The record of one task.

    Attributes:
        data: a digest of its rows with their labels, in any order and any split.
        generation: how many warm starts lie before the last run that had its rows.
        train, validation, test: each split's rows, as ranks among the rows sorted by digest.
        trained: digests of the inputs and groups that have trained in its place. An input that it
            also held out is a repeated value rather than one observation, and is left out.
        answers: for a function, digests of those inputs with their labels.
    """

    data: str
    generation: int
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    trained: np.ndarray
    answers: np.ndarray


class Earlier(NamedTuple):
    """What a run takes from the net that it goes on from.

    Attributes:
        tasks: the net's encoding, cues and names.
        seen: the record of each of its tasks. Format 3 has none.
        classes: the outputs that it has had training rows of.
    """

    tasks: Tasks
    seen: Sequence[SeenTask] | None
    classes: Sequence[int]


def digests(rows: np.ndarray) -> np.ndarray:
    """Hashes each row to 64 bits, as a sum of its cells under SplitMix64's finaliser."""
    rows = rows.reshape(len(rows), -1)
    columns = np.arange(1, rows.shape[1] + 1, dtype=np.uint64) << 32
    found, step = np.empty(len(rows), np.uint64), max(_BLOCK_CELLS // rows.shape[1], 1)
    for start in range(0, len(rows), step):
        # Adding zero makes -0 and 0 the same.
        bits = (rows[start : start + step].astype(np.float32) + 0).view(np.uint32) | columns
        bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
        found[start : start + step] = (bits ^ bits >> 31).sum(axis=1)
    return found


class HashedTask(NamedTuple):
    """All rows of one task, with those that train first.

    Attributes:
        splits: the places among them of the training, validation and test rows.
        inputs, answers: each row's digest, without and with its label.
        groups: that of its group, or 0.
        order: the places of the rows when they are sorted by digest.
    """

    rows: Rows
    splits: list[np.ndarray]
    inputs: np.ndarray
    answers: np.ndarray
    groups: np.ndarray
    order: np.ndarray
    data: str

    def keys(self, places: np.ndarray) -> np.ndarray:
        """Returns the digests by which some of the rows, or their groups, are known."""
        groups = self.groups[places]
        return np.union1d(self.inputs[places], groups[groups > 0])

    def among(self, keys: np.ndarray) -> np.ndarray:
        """Marks the rows that have one of the keys, and all others of their groups."""
        is_known = np.isin(self.inputs, keys) | np.isin(self.groups, keys)
        return is_known | (np.isin(self.groups, self.groups[is_known]) & (self.groups > 0))


def hashed(tasks: Tasks) -> dict[int, HashedTask]:
    """Hashes each task that has rows."""
    inputs = digests(np.asarray(tasks.x)) if tasks.digests is None else np.asarray(tasks.digests)
    groups = np.zeros_like(inputs) if tasks.groups is None else np.asarray(tasks.groups, np.uint64)
    splits = [getattr(tasks, name) for name in SPLITS[: 1 if tasks.is_whole else None]]
    arrays = [[np.asarray(own) for own in (s.rows, s.labels, s.counts)] for s in splits]

    def of_task(task: int) -> HashedTask:
        parts = [Rows(rows[task, : n[task]], labels[task, : n[task]]) for rows, labels, n in arrays]
        # Mirror images lie past the rows that have digests.
        parts = [part.take(np.flatnonzero(part.rows < len(inputs))) for part in parts]
        own, ends = Rows.joined(parts), np.cumsum([len(part.rows) for part in parts])
        answers = inputs[own.rows] + np.uint64(3) * digests(own.labels)
        order = np.argsort(answers, kind="stable")
        digest = hashlib.sha256(answers[order].tobytes())
        if tasks.columns is not None:
            digest.update(np.asarray(tasks.columns[task], np.int32).tobytes())
        places = np.split(np.arange(ends[-1]), ends[:-1])
        data = digest.hexdigest()[:32]
        return HashedTask(own, places, inputs[own.rows], answers, groups[own.rows], order, data)

    return {task: of_task(task) for task in tasks.present}


def record(tasks: Tasks, before: Sequence[SeenTask], are_functions: bool) -> list[SeenTask]:
    """Returns the record of a net that has seen `before`, and then these tasks."""
    generation = max((own.generation + 1 for own in before), default=0)
    seen = dict(enumerate(before))
    for task, own in hashed(tasks).items():
        train, *held_out = own.splits
        ranks = np.argsort(own.order).astype(np.uint64)
        splits = [ranks[places] for places in own.splits] if held_out else [_NOTHING] * 3
        trained, answers = own.keys(train), np.unique(own.answers[train])
        if held_out:
            trained = np.setdiff1d(trained, own.inputs[np.concatenate(held_out)])
        if old := seen.get(task):
            trained, answers = np.union1d(old.trained, trained), np.union1d(old.answers, answers)
        answers = answers if are_functions else _NOTHING
        seen[task] = SeenTask(
            own.data, generation, splits[0], splits[1], splits[2], trained, answers
        )
    return [seen[task] for task in range(tasks.num_tasks)]
