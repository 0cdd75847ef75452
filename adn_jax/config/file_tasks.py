"""From settings to the tasks of a user's files or arrays, without cues.

A key is looked up only where it has an effect, since a key that nothing reads gets a warning.
"""

import hashlib
import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple, cast

from adn_jax.errors import InputError
from adn_jax.tasks.boolean import BooleanFunction, named_function
from adn_jax.tasks.datasets import Dataset, by_task
from adn_jax.tasks.images import Groups, equal_groups, permuted_images, split_images
from adn_jax.tasks.labelled import (
    Arrays,
    CombinedData,
    as_datasets,
    combine,
    doubt_about_classes,
    tasks_in_turn,
)
from adn_jax.tasks.readers import format_1 as old_readers
from adn_jax.tasks.readers.boolean_files import has_columns, read_function
from adn_jax.tasks.readers.files import listed
from adn_jax.tasks.readers.idx import files_in, is_idx, read_images
from adn_jax.tasks.readers.labelled_files import lined_up, read_labelled
from adn_jax.tasks.readers.labelled_tables import Columns
from adn_jax.tasks.scaling import standardised, standardised_data
from adn_jax.tasks.sequence import Tasks

Settings = Mapping[str, Any]  # By dotted key.
Paths = tuple[Path, ...]
T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class Files:
    """Remembers what a study has read, so that each file is read, and warned about, once."""

    def __init__(self) -> None:
        self._results: dict[Hashable, object] = {}

    def once(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        key = function, arguments
        if key not in self._results:
            self._results[key] = function(*arguments)
        return cast(T, self._results[key])

    def warn(self, message: str | None) -> None:
        if message:
            self.once(logging.getLogger("adn_jax").warning, "warning: %s", message)


def labelled_files(
    settings: Settings, seed: int, files: Files, *, regression: bool = False, format_1: bool = False
) -> Tasks:
    """One task per file, per value of the task column, or per group of classes."""
    paths = _paths(settings)
    if format_1:
        combined = files.once(old_readers.file_data, first_tasks(paths, settings, "task.files"))
        return tasks_in_turn(combined, *_split_by(settings, seed, combined))
    columns = _columns(settings, paths, files, with_task=True)
    groups = None if regression else _class_groups(settings)
    if groups and (columns.task or len(files.once(_datasets, files, paths, columns)) > 1):
        raise InputError(
            "task.class_groups makes the tasks from one file; give one, and no task.task_column"
        )
    count = None if groups else settings["task.num_tasks"]
    combined = files.once(_data_in_turn, files, paths, columns, count, regression)
    files.warn(doubt_about_classes(combined))

    def build(combined: CombinedData) -> Tasks:
        if not groups:
            return tasks_in_turn(combined, *_split_by(settings, seed, combined))
        files.warn(_left_out(combined, groups))
        return split_images(
            combined, groups, *_split_by(settings, seed, combined), distinct_classes=True
        )

    if not settings["task.standardise"]:
        return build(combined)
    per_feature = combined.input_shape is None
    if combined.needs_split or groups:
        return standardised(build(combined), per_feature)
    return build(files.once(standardised_data, combined, per_feature))


def permuted(settings: Settings, seed: int, files: Files, *, format_1: bool = False) -> Tasks:
    """The same rows in each task, with their features in another order."""

    def build(combined: CombinedData) -> Tasks:
        count = settings["task.num_tasks"] or 10
        distinct = settings["task.scenario"] == "class"
        return permuted_images(
            combined, seed, count, *_split_by(settings, seed, combined), distinct
        )

    return _from_one_set(settings, files, build, format_1)


def split(settings: Settings, seed: int, files: Files, *, format_1: bool = False) -> Tasks:
    """A few of the classes in each task."""

    def build(combined: CombinedData) -> Tasks:
        groups = None if format_1 else _class_groups(settings)
        groups = groups or equal_groups(combined.classes or (), settings["task.num_tasks"] or 5)
        files.warn(_left_out(combined, groups))
        distinct = settings["task.scenario"] == "class"
        return split_images(combined, groups, *_split_by(settings, seed, combined), distinct)

    return _from_one_set(settings, files, build, format_1)


def own_arrays(
    settings: Settings,
    seed: int,
    data: Arrays,
    *,
    regression: bool = False,
    format_1: bool = False,
    files: Files | None = None,
) -> Tasks:
    """One task per `(x, y)` or `(x, y, x_test, y_test)`. With `files`, a study is warned once."""
    datasets = as_datasets(first_tasks(tuple(data), settings, "task.source"))
    combined = old_readers.combine_numbered(datasets) if format_1 else combine(datasets, regression)
    tasks = tasks_in_turn(combined, *_split_by(settings, seed, combined))
    if format_1:
        return tasks
    (files or Files()).warn(doubt_about_classes(combined))
    if settings["task.standardise"]:
        return standardised(tasks, per_feature=combined.input_shape is None)
    return tasks


def boolean_functions(settings: Settings, files: Files) -> list[BooleanFunction]:
    """Those of `task.files`, or else of `task.graphs`, as listed."""
    if names := settings["task.files"]:
        names = first_tasks(names, settings, "task.files")
        paths = list(map(Path, names))
        outputs = settings["task.label_column"] if any(map(has_columns, paths)) else None
        return [files.once(read_function, path, tuple(outputs or ())) for path in paths]
    names = first_tasks(settings["task.graphs"], settings, "task.graphs")
    return [files.once(named_function, name) for name in names]


def file_digests(settings: Settings) -> list[str]:
    """What identifies the files of a config, wherever they lie."""
    digests = []
    for given in map(Path, settings["task.files"]):
        for path in files_in(given) if given.is_dir() else [given]:
            try:
                with path.open("rb") as file:
                    digests.append(hashlib.file_digest(file, "sha256").hexdigest())
            except OSError as error:
                raise InputError(f"{path}: {error.strerror}; check task.files") from None
    return digests


def _from_one_set(
    settings: Settings, files: Files, build: Callable[[CombinedData], Tasks], format_1: bool
) -> Tasks:
    """What `build` makes of the files' rows, which are always standardised."""
    paths = _paths(settings)
    if format_1:
        return build(files.once(old_readers.image_data, paths))
    combined = files.once(
        _data_of_one, files, paths, _columns(settings, paths, files, with_task=False)
    )
    files.warn(doubt_about_classes(combined))
    per_feature = combined.input_shape is None and settings["task.standardise"]
    if combined.tasks[0].test is None or (per_feature and combined.needs_split):
        return standardised(build(combined), per_feature)
    # The test rows are apart, so one scaled copy serves all seeds.
    return build(files.once(standardised_data, combined, per_feature))


def _paths(settings: Settings) -> Paths:
    if not settings["task.files"]:
        raise InputError(
            "no data given; set task.files to tables, .npz files, or a folder of IDX files"
        )
    return tuple(map(Path, settings["task.files"]))


def _are_idx_files(paths: Paths) -> bool:
    return not paths[0].is_dir() and is_idx(paths[0])


def _has_columns(paths: Paths) -> bool:
    return not _are_idx_files(paths) and not all(path.is_dir() for path in paths)


def _columns(settings: Settings, paths: Paths, files: Files, with_task: bool) -> Columns:
    if not files.once(_has_columns, paths):
        return Columns()
    task = settings["task.task_column"] if with_task else None
    return Columns(tuple(settings["task.label_column"] or ()), task)


def _datasets(files: Files, paths: Paths, columns: Columns) -> list[Dataset]:
    if _are_idx_files(paths):
        return [files.once(read_images, paths)]
    return [files.once(read_labelled, path, columns) for path in paths]


def _data_in_turn(
    files: Files, paths: Paths, columns: Columns, count: int | None, regression: bool
) -> CombinedData:
    datasets = lined_up(_datasets(files, paths, columns))
    tasks = tuple(task for dataset in datasets for task in by_task(dataset))
    _check_count(count, tasks, "task.task_column" if columns.task else "task.files")
    return combine(tasks[:count], regression)


def _data_of_one(files: Files, paths: Paths, columns: Columns) -> CombinedData:
    """From one dataset, or from a training and a test file."""
    first, *others = lined_up(_datasets(files, paths, columns))
    if not others:
        return combine([first])
    if len(others) > 1 or len(first.parts) > 1 or len(others[0].parts) > 1:
        raise InputError(
            "these tasks come from one set of rows; set task.files to one file or folder, "
            "or to a file of training rows and a file of test rows"
        )
    return combine([first._replace(parts=first.parts | {"test": others[0].parts["train"]})])


def _class_groups(settings: Settings) -> Groups | None:
    groups = settings["task.class_groups"]
    return groups and first_tasks(groups, settings, "task.class_groups")


def _left_out(combined: CombinedData, groups: Groups) -> str | None:
    grouped = {name for group in groups for name in group}
    unused = [name for name in combined.classes or () if name not in grouped]
    if not unused or not grouped.issubset(combined.classes or ()):  # A misspelt class is an error.
        return None
    return f"{combined.tasks[0].name}: class {listed(unused)} is in no task of task.class_groups"


def _split_by(settings: Settings, seed: int, combined: CombinedData) -> tuple[float, int]:
    """The training fraction, and the seed of the split."""
    if not combined.needs_split:
        return 1.0, seed
    own_seed = settings["task.split_seed"]
    return settings["task.train_fraction"], seed if own_seed is None else own_seed


def first_tasks(items: tuple[T, ...], settings: Settings, key: str) -> tuple[T, ...]:
    count = settings["task.num_tasks"]
    _check_count(count, items, key)
    return items[:count]


def _check_count(count: int | None, items: Sequence[object], key: str) -> None:
    if count and count > len(items):
        raise InputError(f"task.num_tasks={count}, but {key} has {len(items)}; add more to it")
