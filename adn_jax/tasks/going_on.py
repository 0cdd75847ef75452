"""Gives new tasks the encoding, classes and cues of a net that was trained on earlier ones."""

from collections.abc import Callable

import numpy as np

from adn_jax.errors import InputError, listed
from adn_jax.tasks.encoding import count_columns, encoded
from adn_jax.tasks.sequence import SPLITS, Split, Tasks


def encoded_like(earlier: Tasks, tasks: Tasks, is_encoded: bool) -> Tasks:
    """Encodes `tasks` as `earlier` are, with the same features, scaling and classes.

    Their rows are still values, unless `is_encoded`, as those of a user's own `Tasks` are.
    """
    found, wanted = tasks.x.shape[1], earlier.x.shape[1] if is_encoded else count_columns(earlier)
    if found != wanted:
        raise InputError(
            f"the net of `init_from` takes {wanted} features, but these tasks have {found}; "
            "give it rows of the same kind"
        )
    tasks = _with_targets_of(earlier, tasks)
    if is_encoded:
        tasks = _with_features_of(earlier, tasks)
    else:
        own = {name: getattr(tasks.names, name) for name in ("targets", "tasks", "class_groups")}
        tasks = encoded(tasks.replace(names=earlier.names._replace(**own)), earlier.scaling)
    if earlier.classes and tasks.classes and not tasks.names.class_groups:
        return _with_classes_first(earlier.classes, tasks)
    return tasks


def with_cues_of(earlier: Tasks, tasks: Tasks) -> Tasks:
    """Gives the tasks that `earlier` has too the cues, mean inputs and classes that they had."""
    changes = {}
    for name in ("contexts", "task_vectors", "means"):
        old, new = getattr(earlier, name), getattr(tasks, name)
        if old is not None and new is not None and old.shape[1] <= new.shape[1]:
            # A one-hot cue has grown by the further tasks.
            old = np.pad(old[: len(new)], ((0, 0), (0, new.shape[1] - old.shape[1])))
            if not np.array_equal(old, new[: len(old)]):
                changes[name] = np.concatenate([old, new[len(old) :]])
    if earlier.head_classes is not None and tasks.head_classes is not None:
        (old_tasks, outputs), heads = earlier.head_classes.shape, np.array(tasks.head_classes)
        heads[:old_tasks, :outputs] |= np.asarray(earlier.head_classes)[: len(heads)]
        changes["head_classes"] = heads
    return tasks.replace(**changes)


def _with_features_of(earlier: Tasks, tasks: Tasks) -> Tasks:
    """Puts named features, such as a truth table's inputs, in the order that `earlier` has."""
    wanted, found = earlier.names.features, tasks.names.features
    if not (wanted and found) or wanted == found:
        return tasks
    if set(wanted) != set(found):
        raise InputError(
            f"the data has the columns [{listed(sorted({*found} - {*wanted}))}] where that of "
            f"`init_from` had [{listed(sorted({*wanted} - {*found}))}]; give the same features "
            "the same names"
        )
    x = np.asarray(tasks.x)[:, [found.index(name) for name in wanted]]
    return tasks.replace(x=x, names=tasks.names._replace(features=wanted))


def _with_targets_of(earlier: Tasks, tasks: Tasks) -> Tasks:
    wanted, found = earlier.names.targets, tasks.names.targets
    if tasks.train.labels.ndim < 3 or wanted == found or sorted(wanted) != sorted(found):
        return tasks
    order = [found.index(name) for name in wanted]
    tasks = tasks.replace(names=tasks.names._replace(targets=wanted))
    return _relabelled(tasks, lambda labels: labels[..., order])


def _with_classes_first(old: tuple[str, ...], tasks: Tasks) -> Tasks:
    """Keeps each old class at its output, and puts the new ones after them."""
    found = tasks.classes or ()
    classes = tuple(dict.fromkeys(old + found))
    places = np.array([classes.index(name) for name in found], np.int32)
    tasks = _relabelled(tasks, lambda labels: places[labels])
    return tasks.replace(classes=classes, outputs=max(len(classes), tasks.outputs))


def _relabelled(tasks: Tasks, change: Callable[[np.ndarray], np.ndarray]) -> Tasks:
    splits: dict[str, Split] = {name: getattr(tasks, name) for name in SPLITS}
    return tasks.replace(
        **{name: s.replace(labels=change(np.asarray(s.labels))) for name, s in splits.items()}
    )
