"""Builds tasks, still without cues, from a user's files or arrays."""

import hashlib
import logging
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple, cast

from adn_jax import losses
from adn_jax.config.settings import Data, Settings
from adn_jax.errors import InputError, explained, listed
from adn_jax.readers.boolean_files import has_columns, read_function
from adn_jax.readers.idx import files_in, is_idx, read_images
from adn_jax.readers.labelled_files import lined_up, read_labelled
from adn_jax.readers.labelled_tables import Columns
from adn_jax.tasks.boolean import BooleanFunction, named_function
from adn_jax.tasks.datasets import Dataset, by_task
from adn_jax.tasks.images import Groups, equal_groups, permuted_images, split_images
from adn_jax.tasks.labelled import (
    CombinedData,
    LabelKind,
    NotClasses,
    as_datasets,
    combine,
    doubt_about_classes,
    tasks_in_turn,
)
from adn_jax.tasks.scaling import standardised, standardised_data
from adn_jax.tasks.sequence import Tasks

Paths = tuple[Path, ...]
T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
SPLIT_KEYS = ("task.train_fraction", "task.split_seed")


class DataCache:
    """Remembers what a study has read, so that each file is read, and warned about, once."""

    def __init__(self) -> None:
        self._results: dict[Hashable, object] = {}
        self._latest_own: tuple[object, int, Any] | None = None

    def once(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        key = function, arguments
        if key not in self._results:
            self._results[key] = function(*arguments)
        return cast(T, self._results[key])

    def warn(self, message: str | None) -> None:
        if message:
            self.once(logging.getLogger("adn_jax").warning, "warning: %s", message)

    def own_data(self, source: object, seed: int) -> Any:
        """Returns what a user's `task.source` gives for a seed. Only the latest answer is kept."""
        latest = self._latest_own
        if latest and latest[0] is source and latest[1] == seed:
            return latest[2]
        with explained("task.source", "it is called with the seed, and returns a list of (x, y)"):
            data: Any = source(seed) if callable(source) else source
            data = data if isinstance(data, Tasks) else list(data)
        self._latest_own = source, seed, data
        return data


def labelled_files(settings: Settings, seed: int, cache: DataCache, scales: bool) -> Tasks:
    """Makes one task of each file, each value of the task column, or each group of classes."""
    combined = _files_in_turn(settings, cache)
    groups = None if combined.classes is None else _class_groups(settings)
    cache.warn(doubt_about_classes(combined))

    def build(combined: CombinedData) -> Tasks:
        combined = _in_random_order(settings, seed, combined)
        if not groups:
            return tasks_in_turn(combined, *split_of(settings, seed))
        cache.warn(_left_out(combined, groups))
        return split_images(combined, groups, *split_of(settings, seed), distinct_classes=True)

    if not (scales and settings["task.standardise"]):
        return build(combined)
    per_feature = combined.input_shape is None
    if combined.needs_split or groups:
        return standardised(build(combined), per_feature)
    return build(cache.once(standardised_data, combined, per_feature))


def permute_features(
    settings: Settings, seed: int, cache: DataCache, combined: CombinedData
) -> Tasks:
    """Gives each task the same rows, with their features in another order."""
    count = settings["task.num_tasks"] or 10
    distinct = settings["task.scenario"] == "class"
    return permuted_images(combined, seed, count, *split_of(settings, seed), distinct)


def split_classes(settings: Settings, seed: int, cache: DataCache, combined: CombinedData) -> Tasks:
    """Gives each task a few of the classes."""
    groups = _class_groups(settings)
    groups = groups or equal_groups(combined.classes or (), settings["task.num_tasks"] or 5)
    cache.warn(_left_out(combined, groups))
    distinct = settings["task.scenario"] == "class"
    return split_images(combined, groups, *split_of(settings, seed), distinct)


def from_one_set(
    divide: Callable[[Settings, int, DataCache, CombinedData], Tasks],
    settings: Settings,
    seed: int,
    cache: DataCache,
    scales: bool,
) -> Tasks:
    """Makes tasks of one set of rows with `divide`. Such rows are standardised unasked."""
    combined = _one_set(settings, cache)
    cache.warn(doubt_about_classes(combined))
    if not scales:
        return divide(settings, seed, cache, _in_random_order(settings, seed, combined))
    per_feature = combined.input_shape is None and settings["task.standardise"]
    if combined.tasks[0].test is None or (per_feature and combined.needs_split):
        return standardised(divide(settings, seed, cache, combined), per_feature)
    # The test rows are apart, so one scaled copy serves all seeds.
    scaled = cache.once(standardised_data, combined, per_feature)
    return divide(settings, seed, cache, _in_random_order(settings, seed, scaled))


def own_arrays(settings: Settings, seed: int, cache: DataCache, scales: bool) -> Tasks:
    """Makes one task of each of a user's `(x, y)` or `(x, y, x_test, y_test)`."""
    data = cache.own_data(settings["task.source"], seed)
    datasets = as_datasets(first_tasks(tuple(data), settings, "task.source"))
    combined = _as_the_loss_needs(settings, lambda kind: combine(datasets, kind))
    tasks = tasks_in_turn(combined, *split_of(settings, seed))
    cache.warn(doubt_about_classes(combined))
    if scales and settings["task.standardise"]:
        return standardised(tasks, per_feature=combined.input_shape is None)
    return tasks


def boolean_functions(settings: Settings, cache: DataCache) -> list[BooleanFunction]:
    """Returns the functions of `task.files`, or else of `task.graphs`, as they are listed."""
    if names := settings["task.files"]:
        paths = list(map(Path, first_tasks(names, settings, "task.files")))
        outputs = settings["task.label_column"] if any(map(has_columns, paths)) else None
        return [cache.once(read_function, path, tuple(outputs or ())) for path in paths]
    names = first_tasks(settings["task.graphs"], settings, "task.graphs")
    return [cache.once(named_function, name) for name in names]


def data_of(source: str, settings: Settings, cache: DataCache) -> Data:
    """Says what a source has found in its files."""
    if not settings["task.files"]:
        return Data()
    paths = paths_of(settings)
    if source == "boolean":
        return Data(has_columns=any(map(has_columns, paths[: settings["task.num_tasks"]])))
    combined = (_files_in_turn if source == "files" else _one_set)(settings, cache)
    return Data(cache.once(_has_columns, paths), combined.needs_split)


def file_digests(names: Sequence[str]) -> list[str]:
    """Returns hashes that identify the files of a config, wherever they lie."""
    digests = []
    for given in map(Path, names):
        for path in files_in(given) if given.is_dir() else [given]:
            try:
                with path.open("rb") as file:
                    digests.append(hashlib.file_digest(file, "sha256").hexdigest())
            except OSError as error:
                raise InputError(f"{path}: {error.strerror}; check task.files") from None
    return digests


def paths_of(settings: Settings) -> Paths:
    if not settings["task.files"]:
        raise InputError(
            "no data given; set task.files to tables, .npz files, or a folder of IDX files"
        )
    return tuple(map(Path, settings["task.files"]))


def split_of(settings: Settings, seed: int) -> tuple[float, int]:
    """Returns the training fraction, and the seed of the split."""
    own_seed = settings["task.split_seed"]
    return settings["task.train_fraction"], seed if own_seed is None else own_seed


def first_tasks(items: tuple[T, ...], settings: Settings, key: str) -> tuple[T, ...]:
    """Returns the first `task.num_tasks` of the `items` that `key` lists."""
    count = settings["task.num_tasks"]
    _check_count(count, items, key)
    return items[:count]


def _in_random_order(settings: Settings, seed: int, combined: CombinedData) -> CombinedData:
    _, split_seed = split_of(settings, seed)
    return combined.shuffled(split_seed)


def _check_count(count: int | None, items: Sequence[object], key: str) -> None:
    if count and count > len(items):
        raise InputError(f"task.num_tasks={count}, but {key} has {len(items)}; add more to it")


def _as_the_loss_needs(
    settings: Settings, read: Callable[[LabelKind], CombinedData]
) -> CombinedData:
    """Reads the kind of labels that the loss takes. A user's own gets classes if they can be."""
    loss = settings["train.loss"]
    if loss is None or isinstance(loss, str):
        kind = losses.LABELS.get(loss or "")
        return read(kind if kind == "bits" or kind == "values" else "classes")
    if getattr(loss, "explains_variance", False):
        return read("values")
    try:
        return read("classes")
    except NotClasses:
        return read("values")


def _files_in_turn(settings: Settings, cache: DataCache) -> CombinedData:
    paths = paths_of(settings)
    columns = _columns(settings, cache, settings["task.task_column"])

    def read(kind: LabelKind) -> CombinedData:
        groups = _class_groups(settings) if kind == "classes" else None
        if groups and (columns.task or len(_datasets(cache, paths, columns)) > 1):
            raise InputError(
                "task.class_groups makes the tasks from one file; give one, and no task.task_column"
            )
        count = None if groups else settings["task.num_tasks"]
        return cache.once(_combined_in_turn, cache, paths, columns, count, kind)

    return _as_the_loss_needs(settings, read)


def _combined_in_turn(
    cache: DataCache, paths: Paths, columns: Columns, count: int | None, kind: LabelKind
) -> CombinedData:
    datasets = lined_up(_datasets(cache, paths, columns))
    tasks = tuple(task for dataset in datasets for task in by_task(dataset))
    _check_count(count, tasks, "task.task_column" if columns.task else "task.files")
    return combine(tasks[:count], kind)


def _one_set(settings: Settings, cache: DataCache) -> CombinedData:
    paths = paths_of(settings)
    columns = _columns(settings, cache, None)
    return cache.once(_combined_as_one, cache, paths, columns)


def _combined_as_one(cache: DataCache, paths: Paths, columns: Columns) -> CombinedData:
    """Reads one dataset, or a training file and a test file."""
    first, *others = lined_up(_datasets(cache, paths, columns))
    if not others:
        return combine([first])
    if len(others) > 1 or len(first.parts) > 1 or len(others[0].parts) > 1:
        raise InputError(
            "these tasks come from one set of rows; set task.files to one file or folder, "
            "or to a file of training rows and a file of test rows"
        )
    return combine([first._replace(parts=first.parts | {"test": others[0].parts["train"]})])


def _are_idx_files(paths: Paths) -> bool:
    return not paths[0].is_dir() and is_idx(paths[0])


def _has_columns(paths: Paths) -> bool:
    return not _are_idx_files(paths) and not all(path.is_dir() for path in paths)


def _columns(settings: Settings, cache: DataCache, task: str | None) -> Columns:
    if not cache.once(_has_columns, paths_of(settings)):
        return Columns()
    return Columns(settings["task.label_column"] or (), task)


def _datasets(cache: DataCache, paths: Paths, columns: Columns) -> list[Dataset]:
    if _are_idx_files(paths):
        return [cache.once(read_images, paths)]
    return [cache.once(read_labelled, path, columns) for path in paths]


def _class_groups(settings: Settings) -> Groups | None:
    groups = settings["task.class_groups"]
    return groups and first_tasks(groups, settings, "task.class_groups")


def _left_out(combined: CombinedData, groups: Groups) -> str | None:
    classes = combined.classes or ()
    grouped = {name for group in groups for name in group}
    unused = [name for name in classes if name not in grouped]
    if not unused or not grouped.issubset(classes):  # A misspelt class is refused later.
        return None
    return f"{combined.tasks[0].name}: class {listed(unused)} is in no task of task.class_groups"
