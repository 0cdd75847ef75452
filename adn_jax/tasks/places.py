"""Puts the listed tasks among those of a trained net, so that no trained row is held out."""

import functools
from collections.abc import Sequence

import numpy as np

from adn_jax.errors import InputError
from adn_jax.tasks.assembly import picked, stacked
from adn_jax.tasks.images import output_names
from adn_jax.tasks.seen import Earlier, HashedTask, SeenTask, hashed
from adn_jax.tasks.sequence import SPLITS, Names, Tasks


def among_earlier(tasks: Tasks, earlier: Earlier, first_task: int | None) -> Tasks:
    """Gives each old task its place and its split, and puts the others after them.

    An old task that is not listed keeps its place, without rows. With a `first_task`, tasks of
    other data take such places.
    """
    if (seen := earlier.seen) is None:
        return tasks
    listed = list(hashed(tasks).values())
    places = _places(listed, seen, first_task)
    count = max(len(seen), max(places) + 1)
    splits = [own.splits for own in listed]
    if not tasks.is_whole:
        splits = _splits(listed, places, seen)
    is_in_order = places == list(range(count))
    are_same = all(
        np.array_equal(new, old)
        for own, found in zip(listed, splits, strict=True)
        for new, old in zip(found, own.splits, strict=True)
    )
    if is_in_order and are_same:
        return tasks
    sources = [places.index(place) if place in places else 0 for place in range(count)]
    placed = picked(tasks, sources)
    for number, name in enumerate(SPLITS):
        parts = [listed[0].rows.take(np.zeros(0, int))] * count
        for place, own, found in zip(places, listed, splits, strict=True):
            parts[place] = own.rows.take(found[0 if tasks.is_whole else number])
        placed = placed.replace(**{name: stacked(parts)})
    if is_in_order:
        return placed
    names = _names(earlier.tasks.names, tasks.names, places, count)
    if names.class_groups:
        classes = tuple(output_names(names.class_groups))
        placed = placed.replace(classes=classes, outputs=len(classes))
    known = np.isin(np.arange(placed.outputs), earlier.classes)
    return placed.replace(names=names, places=tuple(places), earlier_classes=known)


def _places(
    listed: Sequence[HashedTask], seen: Sequence[SeenTask], first_task: int | None
) -> list[int]:
    free, found = dict(enumerate(own.data for own in seen)), {}
    for number, own in enumerate(listed):
        if own.data in free.values():
            found[number] = next(place for place, data in free.items() if data == own.data)
            del free[found[number]]
    others = [number for number in range(len(listed)) if number not in found]
    further = range(len(seen), len(seen) + len(others))
    choices = list(further)
    if first_task is not None:
        # The places that must train are filled first.
        due = [place for place in free if place >= first_task]
        due += [place for place in further if place <= first_task]
        choices = list(dict.fromkeys([*due, *free, *further]))
    found |= dict(zip(others, sorted(choices[: len(others)]), strict=True))
    return [found[number] for number in range(len(listed))]


def _splits(
    listed: Sequence[HashedTask], places: Sequence[int], seen: Sequence[SeenTask]
) -> list[list[np.ndarray]]:
    """Returns where each task's training, validation and test rows lie among its rows."""

    @functools.cache
    def trained_after(generation: int) -> np.ndarray:
        own = [old.trained for old in seen if old.generation > generation and not old.answers.size]
        return np.unique(np.concatenate([np.zeros(0, np.uint64), *own]))

    def trained(own: HashedTask, generation: int) -> np.ndarray:
        """Marks the rows that have trained in a later generation."""
        is_trained = own.among(trained_after(generation))
        for old in seen:
            # Two functions of the same inputs share no row, unless they agree wherever they meet.
            if old.answers.size and old.generation > generation:
                is_met = np.isin(own.inputs, old.trained)
                is_trained |= is_met & np.isin(own.answers[is_met], old.answers).all()
        return is_trained

    splits, held_out = {}, [[np.zeros(0, np.uint64)] for _ in SPLITS[1:]]
    for number, (own, place) in enumerate(zip(listed, places, strict=True)):
        if place < len(seen) and (old := seen[place]).data == own.data and old.test.size:
            kept = [own.order[getattr(old, name)] for name in SPLITS]
            train, *others = splits[number] = _moved(kept, trained(own, old.generation), 0)
            for keys, rows in zip(held_out, others, strict=True):
                keys += [np.setdiff1d(own.keys(rows), own.keys(train))] * (not old.answers.size)
    for number, own in enumerate(listed):
        if number not in splits:
            found = own.splits
            # What an old task is tested on must not train now either.
            for split, keys in enumerate(held_out, 1):
                found = _moved(found, own.among(np.concatenate(keys)), split)
            splits[number] = _moved(found, trained(own, -1), 0)
    for number, found in splits.items():
        if empty := [name for name, rows in zip(SPLITS, found, strict=True) if not rows.size]:
            raise InputError(
                f"the net of `init_from` has seen so many rows of task {places[number]} that its "
                f"{empty[0]} split is empty; add new rows, or leave that task out"
            )
    return [splits[number] for number in range(len(listed))]


def _moved(splits: Sequence[np.ndarray], is_marked: np.ndarray, target: int) -> list[np.ndarray]:
    """Moves the marked rows into one of the splits."""
    coming = [rows[is_marked[rows]] for split, rows in enumerate(splits) if split != target]
    moved = [rows[~is_marked[rows]] for rows in splits]
    moved[target] = np.concatenate([splits[target], *coming])
    return moved


def _names(old: Names, new: Names, places: Sequence[int], count: int) -> Names:
    """Names the task of each place. A name that comes again stands for its latest task."""
    groups = dict(enumerate(old.class_groups)) | dict(zip(places, new.class_groups, strict=False))
    named = dict(enumerate(old.tasks)) | dict(zip(places, new.tasks, strict=False))
    tasks = [named.get(place, str(place)) for place in range(count) if named]
    return new._replace(
        tasks=tuple(
            f"{name} (task {place})" if name in tasks[place + 1 :] else name
            for place, name in enumerate(tasks)
        ),
        class_groups=tuple(groups.get(place, ()) for place in range(count) if groups),
    )
