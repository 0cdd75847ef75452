"""Task sequences made from one set of rows, by permuting features or splitting classes."""

import itertools
from collections.abc import Sequence

import numpy as np

from adn_jax.errors import InputError, listed
from adn_jax.randomness import Purpose, host_rng
from adn_jax.tasks.assembly import Rows
from adn_jax.tasks.labelled import CombinedData, Splits
from adn_jax.tasks.sequence import Tasks

Groups = Sequence[Sequence[str]]  # The names of each task's classes.


def _splits_by_class(
    combined: CombinedData, groups: Groups, train_fraction: float, split_seed: int
) -> Splits:
    """Splits the rows of each group on their own. A class is split once, with its first group."""
    (parts,) = combined.tasks
    classes, splits = combined.classes or (), []
    is_left = np.ones(len(parts.train.rows), bool)
    for task, group in enumerate(groups):
        is_own = is_left & np.isin(parts.train.labels, [classes.index(name) for name in group])
        is_left &= ~is_own
        if is_own.any():
            name = f"{parts.name}, classes {', '.join(group)}"
            own = parts._replace(name=name, train=parts.train.take(np.flatnonzero(is_own)))
            rng = host_rng(split_seed, Purpose.SPLIT, task)
            splits.append(own.split(train_fraction, rng, by_class=True))
    if not splits:
        raise InputError(f"{parts.name}: no training row has a class of `class_groups`; add some")
    train, validation, test = (Rows.joined(pieces) for pieces in zip(*splits, strict=True))
    if len(set().union(*groups)) < sum(map(len, groups)):
        # A task would otherwise begin with the classes that it has in common with earlier ones.
        train = train.take(host_rng(split_seed, Purpose.SPLIT).permutation(len(train.rows)))
    return train, parts.validation or validation, parts.test or test


def repeated_images(
    combined: CombinedData,
    num_tasks: int,
    train_fraction: float,
    split_seed: int,
    distinct_classes: bool = False,
) -> Tasks:
    """Makes tasks of the same rows. With `distinct_classes`, each has outputs of its own."""
    (parts,) = combined.tasks
    splits = parts.split(train_fraction, host_rng(split_seed, Purpose.SPLIT))
    step = combined.outputs if distinct_classes else 0

    def shifted(task: int) -> Splits:
        train, validation, test = (Rows(rows, labels + task * step) for rows, labels in splits)
        return train, validation, test

    tasks = combined.assemble([shifted(task) for task in range(num_tasks)])
    if not distinct_classes:
        return tasks
    classes = [
        f"{name} in task {task}" for task in range(num_tasks) for name in combined.classes or ()
    ]
    return tasks.replace(outputs=num_tasks * step, classes=tuple(classes))


def with_permutations(tasks: Tasks, seed: int) -> Tasks:
    """Gives each task but the first another order of the features, applied as rows are drawn."""
    pixels = tasks.x.shape[1]
    columns = [host_rng(seed, Purpose.DATA, t).permutation(pixels) for t in range(tasks.num_tasks)]
    columns[0] = np.arange(pixels)
    return tasks.replace(columns=np.array(columns, np.int32))


def in_class_order(
    classes: Sequence[str], order: Sequence[str] | str | None, seed: int
) -> Sequence[str]:
    """Puts the classes in the order that is listed, or with `"seed"` in one that the seed draws."""
    if order is None:
        return classes
    if order == "seed":
        return host_rng(seed, Purpose.CLASS_ORDER).permutation(np.array(classes)).tolist()
    if sorted(order) != sorted(classes):
        odd = {*order} ^ {*classes} or {name for name in order if order.count(name) > 1}
        raise InputError(
            f"`class_order` must list each class of the data once, which fails for "
            f"{listed(sorted(odd))}; fix the list, or use seed"
        )
    return order


def equal_groups(
    classes: Sequence[str], num_tasks: int, first_classes: int | None = None, least: int = 2
) -> Groups:
    """Divides the classes, in their order, into groups of equal size, of at least `least`.

    With `first_classes`, the first group has so many, and the others share the rest.
    """
    first = len(classes) // num_tasks if first_classes is None else first_classes
    each, left_over = divmod(len(classes) - first, max(num_tasks - 1, 1))
    is_even = first_classes is not None or each == first
    fits = not left_over and is_even and each >= least if num_tasks > 1 else not each
    if not fits or first < least:
        after = "" if first_classes is None else f", after `first_classes={first}`,"
        raise InputError(
            f"`num_tasks={num_tasks}` does not split {len(classes)} classes{after} into equal "
            f"tasks of {'two' if least == 2 else 'one'} or more; use a divisor, or `class_groups`"
        )
    starts = [0, *range(first, len(classes), each or 1), len(classes)]
    return [classes[start:end] for start, end in itertools.pairwise(starts)]


def split_images(
    combined: CombinedData,
    class_groups: Groups,
    train_fraction: float,
    split_seed: int,
    distinct_classes: bool = False,
) -> Tasks:
    """Makes one task of each group of classes.

    Each task numbers its classes from 0. With `distinct_classes`, every class has its own output.
    """
    classes = combined.classes or ()
    _check_groups(class_groups, classes, distinct_classes)
    grouped = {name for group in class_groups for name in group}
    used = [name for name in classes if name in grouped]

    def of_group(part: Rows, group: Sequence[str]) -> Rows:
        outputs = np.full(len(classes), -1, np.int32)
        for position, name in enumerate(group):
            outputs[classes.index(name)] = used.index(name) if distinct_classes else position
        labels = outputs[part.labels]
        if labels.max() < 0:
            raise InputError(
                f"a split has no rows of the classes {', '.join(group)}; add some, or change "
                "`train_fraction`"
            )
        return Rows(part.rows, labels).take(np.flatnonzero(labels >= 0))

    train, validation, test = _splits_by_class(combined, class_groups, train_fraction, split_seed)
    splits = [
        (of_group(train, g), of_group(validation, g), of_group(test, g)) for g in class_groups
    ]
    tasks = combined.assemble(splits)
    if distinct_classes:
        return tasks.replace(outputs=len(used), classes=tuple(used))
    outputs = output_names(class_groups)
    names = tasks.names._replace(class_groups=tuple(map(tuple, class_groups)))
    return tasks.replace(outputs=len(outputs), classes=tuple(outputs), names=names)


def output_names(groups: Groups) -> list[str]:
    """Names each output after the classes that it stands for, one from each task."""
    return [
        " or ".join(group[output] for group in groups if output < len(group))
        for output in range(max(map(len, groups)))
    ]


def _check_groups(groups: Groups, classes: Sequence[str], distinct_classes: bool) -> None:
    for group in groups:
        for name in group:
            if name not in classes:
                raise InputError(
                    f"`class_groups` has '{name}', which is no label of the data; "
                    f"use {', '.join(classes):.300}"
                )
        if len(group) < 2 and not distinct_classes:
            raise InputError(
                f"`class_groups` gives a task only the class {group[0]}; join two or more "
                "with +, or set `distinct_classes=True`"
            )
