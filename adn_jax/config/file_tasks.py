"""Builds tasks, still without cues, from a user's files, data frames or arrays."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from adn_jax import losses
from adn_jax.array_types import Array
from adn_jax.config.data_cache import DataCache
from adn_jax.config.settings import Data, Settings
from adn_jax.errors import InputError, listed
from adn_jax.readers import boolean_files, folders, labelled_files
from adn_jax.readers.labelled_files import Known
from adn_jax.tasks import encoding
from adn_jax.tasks.boolean import BooleanFunction, named_function
from adn_jax.tasks.datasets import Columns, Dataset, by_task, is_frame
from adn_jax.tasks.going_on import encoded_like
from adn_jax.tasks.images import (
    Groups,
    equal_groups,
    in_class_order,
    repeated_images,
    split_images,
    with_permutations,
)
from adn_jax.tasks.labelled import (
    CombinedData,
    LabelKind,
    NotClasses,
    combine,
    doubt_about_classes,
    kind_of_labels,
    tasks_in_turn,
)
from adn_jax.tasks.sequence import Scaling, Tasks

Paths = tuple[Path, ...]
Files = tuple[Paths, Paths, Columns, Known | None]  # Training files, test files, and their columns.
T = TypeVar("T")
_FEW_TEST_ROWS = 100
SPLIT_KEYS = ("task.train_fraction", "task.split_seed")
FILE_KEYS = ("task.files", "task.test_files")
_KINDS: dict[str, LabelKind] = {"bits": "bits", "values": "values"}


class Reading(NamedTuple):
    """What a source needs beside its keys.

    Attributes:
        earlier: the tasks of the net that the run goes on from, whose encoding it takes over.
        opening: gives the training rows that come first, if no others may shape the encoding.
    """

    seed: int
    cache: DataCache
    earlier: Tasks | None = None
    opening: Callable[[Tasks], Tasks] | None = None
    is_stream: bool = False

    @property
    def known(self) -> Known | None:
        return self.earlier and (self.earlier.names, encoding.count_columns(self.earlier))


def files_in_turn(settings: Settings, reading: Reading) -> Tasks:
    """Makes one task of each file, each value of the task column, or each group of classes."""
    return _in_turn(settings, reading, _files_in_turn(settings, reading))


def own_arrays(settings: Settings, reading: Reading) -> Tasks:
    """Does the same with a user's data frames, `(x, y)` or `(x, y, x_test, y_test)`."""
    return _in_turn(settings, reading, _own_in_turn(settings, reading))


def _in_turn(settings: Settings, reading: Reading, combined: CombinedData) -> Tasks:
    groups = None if combined.classes is None else _class_groups(settings)
    ready, split = _ready_to_split(settings, reading, combined), split_of(settings, reading.seed)
    if groups:
        reading.cache.warn(_left_out(combined, groups))
        tasks = split_images(ready, groups, *split, distinct_classes=True)
    else:
        tasks = tasks_in_turn(ready, *split)
    if reading.earlier:
        return encoded_like(reading.earlier, tasks, is_encoded=False)
    scale = "none" if not settings["task.standardise"] else "all" if tasks.input_shape else "each"
    # A user's own loss may need the targets as they are.
    scales_targets = scale != "none" and isinstance(settings["train.loss"], str | None)
    # A function of the rows gets them as they are.
    return _encoded(reading, tasks, "none" if settings["task.features"] else scale, scales_targets)


def _encoded(reading: Reading, tasks: Tasks, scale: encoding.Scale, scales_targets: bool) -> Tasks:
    known = reading.opening(tasks) if reading.opening else tasks
    return encoding.encoded(
        tasks, encoding.fitted(known, scale, scales_targets, known is not tasks)
    )


def permuted(settings: Settings, reading: Reading) -> Tasks:
    """Gives each task the same rows, with their features in another order."""
    combined, split = _one_set(settings, reading), split_of(settings, reading.seed)
    count, distinct = settings["task.num_tasks"] or 10, settings["task.scenario"] == "class"
    ready = _ready_to_split(settings, reading, combined)
    tasks = repeated_images(ready, count, *split, distinct)
    # A row of unknown task is already permuted, so every feature must have the same scale.
    return with_permutations(_scaled(reading, combined, tasks, "all"), reading.seed)


def split_by_class(settings: Settings, reading: Reading) -> Tasks:
    """Gives each task a few of the classes."""
    combined, split = _one_set(settings, reading), split_of(settings, reading.seed)
    groups = _groups_of_split(settings, combined.classes or (), reading.seed)
    reading.cache.warn(_left_out(combined, groups))
    ready = _ready_to_split(settings, reading, combined)
    tasks = split_images(ready, groups, *split, settings["task.scenario"] == "class")
    if not combined.tasks[0].test:
        reading.cache.warn(_too_few_tested(tasks, split[0]))
    is_each = settings["task.standardise"] and combined.input_shape is None
    scale = "none" if settings["task.features"] else "each" if is_each else "all"
    return _scaled(reading, combined, tasks, scale)


def _too_few_tested(tasks: Tasks, train_fraction: float) -> str | None:
    """The presets of images hold few rows out, since such data mostly brings its test rows."""
    if 0.9 < train_fraction < 1 and (count := int(tasks.test.counts.sum())) < _FEW_TEST_ROWS:
        return (
            f"task.train_fraction={train_fraction} leaves only {count} test rows, so the scores "
            "are rough; lower it to 0.6, say, or give test rows of your own"
        )
    return None


def _scaled(reading: Reading, combined: CombinedData, tasks: Tasks, scale: encoding.Scale) -> Tasks:
    """Standardises the tasks of one set of rows."""
    if reading.earlier:
        return encoded_like(reading.earlier, tasks, is_encoded=False)
    if combined.tasks[0].test and scale == "all" and not reading.opening:
        x, scaling = reading.cache.once(_scaled_for_all_seeds, combined)
        return tasks.replace(x=x, scaling=scaling)
    return _encoded(reading, tasks, scale, scales_targets=False)


def _scaled_for_all_seeds(combined: CombinedData) -> tuple[Array, Scaling | None]:
    """Scales by all rows but the test rows, which are apart, so that one copy serves every seed."""
    (parts,) = combined.tasks
    whole = combined.assemble([(parts.train, parts.train, parts.train)])
    scaling = encoding.fitted(whole, "all", scales_targets=False)
    return encoding.encoded(whole, scaling).x, scaling


def _ready_to_split(settings: Settings, reading: Reading, combined: CombinedData) -> CombinedData:
    if not (reading.earlier and len(combined.classes or ()) == 1):  # It may be a further class.
        reading.cache.warn(doubt_about_classes(combined))
    train_fraction, split_seed = split_of(settings, reading.seed)
    if reading.is_stream and train_fraction == 1:
        combined = combined.whole()
    return combined.split_by_group(train_fraction, split_seed).shuffled(split_seed)


def boolean_functions(settings: Settings, cache: DataCache) -> list[BooleanFunction]:
    """Returns the functions of `task.files`, or else of `task.graphs`, as they are listed."""
    if names := settings["task.files"]:
        paths = list(map(Path, first_tasks(names, settings, "task.files")))
        outputs = (
            settings["task.label_column"] if any(map(boolean_files.has_columns, paths)) else None
        )
        return [
            cache.once(boolean_files.read_function, path, tuple(outputs or ())) for path in paths
        ]
    names = first_tasks(settings["task.graphs"], settings, "task.graphs")
    return [cache.once(named_function, name) for name in names]


def data_of(source: str, settings: Settings, reading: Reading) -> Data:
    """Says what a source has found in the user's data."""
    if source == "own_arrays":
        data = reading.cache.own_data(settings["task.source"], reading.seed)
        return Data(has_columns=any(is_frame(own) or is_frame(own[0]) for own in data))
    if not settings["task.files"]:
        return Data()
    paths = _paths(settings)
    if source == "boolean":
        return Data(any(map(boolean_files.has_columns, paths[: settings["task.num_tasks"]])))
    combined = (_files_in_turn if source == "files" else _one_set)(settings, reading)
    return Data(labelled_files.has_columns(paths, _columns(settings)), combined.needs_split)


def data_files(settings: Settings) -> list[str]:
    return [name for key in FILE_KEYS for name in settings[key]]


def file_digests(names: Sequence[str]) -> list[str]:
    """Returns hashes that identify the files of a config, wherever they lie."""
    digests = []
    for path in map(Path, names):
        try:
            digests += folders.digests_of(path)
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}; check task.files") from None
    return digests


def _paths(settings: Settings) -> Paths:
    if not settings["task.files"]:
        raise InputError(
            "no data given; set task.files to tables, .npz files, or a folder of images"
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


def _check_count(count: int | None, items: Sequence[object], key: str) -> None:
    if count and count > len(items):
        raise InputError(f"task.num_tasks={count}, but {key} has {len(items)}; add more to it")


def _columns(settings: Settings) -> Columns:
    return Columns(
        settings["task.label_column"] or (),
        settings.get("task.task_column"),
        settings["task.group_column"],
        settings["task.ignore_columns"] or (),
    )


def _datasets(cache: DataCache, files: Files) -> list[Dataset]:
    paths, test_paths, columns, known = files
    sources = list(labelled_files.sources_in(paths, columns))
    of_tests = columns._replace(group=None, ignored=())  # These rows are not split again.
    tests = list(labelled_files.sources_in(test_paths, of_tests)) if test_paths else []
    sources = labelled_files.with_test_rows(sources, tests)
    return labelled_files.datasets_of(sources, known, cache.warn)


class Wishes(NamedTuple):
    """How a config wants its data made into tasks.

    Attributes:
        num_tasks: so many tasks are taken, or all.
        kind: the kind of labels that the loss takes. `own` takes classes if they can be, and else
            values. With None, the labels decide.
    """

    num_tasks: int | None
    has_groups: bool
    kind: LabelKind | Literal["own"] | None


def _wishes(settings: Settings, reading: Reading) -> Wishes:
    loss = settings["train.loss"] or (reading.earlier and reading.earlier.loss)
    if isinstance(loss, str):
        kind = _KINDS.get(losses.LABELS[loss], "classes")
    else:
        kind = loss and ("values" if getattr(loss, "explains_variance", False) else "own")
    return Wishes(settings["task.num_tasks"], bool(settings["task.class_groups"]), kind or None)


def _as_tasks(datasets: Sequence[Dataset], wishes: Wishes, key: str) -> CombinedData:
    starts = itertools.accumulate((len(own.parts["train"].x) for own in datasets), initial=0)
    tasks = [task for own in zip(datasets, starts, strict=False) for task in by_task(*own)]
    if wishes.has_groups and len(tasks) > 1:
        raise InputError(
            "task.class_groups makes the tasks from one file; give one, and no task.task_column"
        )
    if not wishes.has_groups:
        _check_count(wishes.num_tasks, tasks, "task.task_column" if tasks[0].task else key)
        tasks = tasks[: wishes.num_tasks]
    if wishes.kind != "own":
        return combine(tasks, wishes.kind or kind_of_labels(tasks))
    try:
        return combine(tasks, "classes")
    except NotClasses:
        return combine(tasks, "values")


def _files_in_turn(settings: Settings, reading: Reading) -> CombinedData:
    paths, tests = _paths(settings), tuple(map(Path, settings["task.test_files"]))
    labelled_files.refuse_test_files(paths)
    files = paths, tests, _columns(settings), reading.known
    return reading.cache.once(_combined_files, reading.cache, files, _wishes(settings, reading))


def _combined_files(cache: DataCache, files: Files, wishes: Wishes) -> CombinedData:
    return _as_tasks(cache.once(_datasets, cache, files), wishes, "task.files")


def _own_in_turn(settings: Settings, reading: Reading) -> CombinedData:
    data = reading.cache.own_data(settings["task.source"], reading.seed)
    sources = list(labelled_files.own_sources(data, _columns(settings)))
    datasets = labelled_files.datasets_of(sources, reading.known, reading.cache.warn)
    return _as_tasks(datasets, _wishes(settings, reading), "task.source")


def _one_set(settings: Settings, reading: Reading) -> CombinedData:
    paths, tests = _paths(settings), tuple(map(Path, settings["task.test_files"]))
    columns = _columns(settings)._replace(task=None)
    # A second file of the list holds the test rows.
    if len(paths) == 2 and labelled_files.has_columns(paths, columns) and not tests:
        paths, tests = paths[:1], paths[1:]
    return reading.cache.once(
        _combined_as_one, reading.cache, (paths, tests, columns, reading.known)
    )


def _combined_as_one(cache: DataCache, files: Files) -> CombinedData:
    if len(datasets := cache.once(_datasets, cache, files)) > 1:
        raise InputError(
            "these tasks come from one set of rows; set task.files to one file or folder, "
            "and task.test_files to any test rows"
        )
    return combine(datasets)


def _class_groups(settings: Settings) -> Groups | None:
    groups = settings["task.class_groups"]
    return groups and first_tasks(groups, settings, "task.class_groups")


def _groups_of_split(settings: Settings, classes: Sequence[str], seed: int) -> Groups:
    order, first = settings["task.class_order"], settings["task.first_classes"]
    if groups := _class_groups(settings):
        if order or first:
            raise InputError(
                "task.class_groups lists every task's classes itself; leave out task.class_order "
                "and task.first_classes"
            )
        return groups
    count, least = settings["task.num_tasks"] or 5, 1 if settings["task.scenario"] == "class" else 2
    return equal_groups(in_class_order(classes, order, seed), count, first, least)


def _left_out(combined: CombinedData, groups: Groups) -> str | None:
    classes = combined.classes or ()
    grouped = {name for group in groups for name in group}
    unused = [name for name in classes if name not in grouped]
    if not unused or not grouped.issubset(classes):  # A misspelt class is refused later.
        return None
    return f"{combined.tasks[0].name}: class {listed(unused)} is in no task of task.class_groups"
