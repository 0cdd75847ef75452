"""The corrections since which a run computes something else, and the older runs that they touch.

Such a run cannot be compared with a new one, so its folder takes no more. A folder does not say
what was in its data or its objects, so a correction touches every run that it may have changed.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from adn_jax.config.models import VARIANTS
from adn_jax.config.objects import Json, holds_object
from adn_jax.config.study import stored_value, value_of_run
from adn_jax.store.checkpoints import Checkpoints
from adn_jax.store.content import Content
from adn_jax.store.migrations import BEGUN_IN, FORMAT

_FILES = ("files", "permuted_images", "split_images")
_NO_TABLE = re.compile(r"(\.npz|\.truth|\.json|\.toml|\.idx\d?|ubyte)(\.gz)?$", re.IGNORECASE)


class OldRun(NamedTuple):
    """What a folder says of one run's settings."""

    stored: Content
    entry: Mapping[str, Any]

    def value(self, key: str) -> Json:
        return value_of_run(self.stored["config"], self.entry, key)

    def has_own(self, key: str) -> bool:
        return holds_object(self.value(key))

    def may_use(self, strategy: str) -> bool:
        return strategy in self.value("train.strategy") or self.has_own("train.strategy")

    @property
    def has_own_model(self) -> bool:
        return self.entry["variant"] not in VARIANTS

    @property
    def has_own_data(self) -> bool:
        return bool(self.value("task.files")) or self.has_own("task.source")

    @property
    def reads_tables(self) -> bool:
        files = self.value("task.files")
        # A folder of images has a digest for each of its four files.
        are_folders = len(self.stored["file_digests"]) == 4 * len(files)
        return not are_folders and not all(map(_NO_TABLE.search, files))


class Correction(NamedTuple):
    """One row of the table.

    Attributes:
        format: the first format whose new folders have it.
        name: what a report's note calls it.
        change: what holds since then.
        touches: whether it may have changed a run.
        changes_data: whether it may change the run's rows, or what its net makes of them.
    """

    format: int
    name: str
    change: str
    touches: Callable[[OldRun], object]
    changes_data: bool = False


# fmt: off
CORRECTIONS = (
    Correction(2, "your data",
        "labels, columns, pixels, cues and truth tables are taken as docs/data.md says",
        lambda run: run.has_own_data, changes_data=True),
    Correction(2, "your objects",
        "your own model and strategy are called as docs/extending.md says",
        lambda run: run.has_own_model or run.has_own("train.strategy"), changes_data=True),
    Correction(2, "replay",
        "the tasks so far share all of replay's buffer",
        lambda run: run.may_use("replay")),
    Correction(3, "tables",
        "in tables, R's row names, pandas' header 0,1,2, NA and a PLA's don't-cares are not data",
        lambda run: run.reads_tables, changes_data=True),
    Correction(3, "row order",
        "the training rows of an .npz file with its own splits are shuffled",
        lambda run: any(name.lower().endswith(".npz") for name in run.value("task.files")),
        changes_data=True),
    Correction(3, "class splits",
        "a class split holds out its rows by class",
        lambda run: run.value("task.source") == "split_images" or run.value("task.class_groups"),
        changes_data=True),
    Correction(3, "task heads",
        "a task's own head answers only with its classes",
        lambda run: run.value("task.scenario") == "task"
        and run.value("task.source") not in ("parity", "boolean", "permuted_images"),
        changes_data=True),
    Correction(3, "warm starts",
        "a warm start takes over the whole net, with its scaling and classes",
        lambda run: run.value("train.init_from"), changes_data=True),
    Correction(3, "EWC",
        "EWC adds up a row's log-likelihood over its outputs",
        lambda run: run.may_use("ewc")
        and (run.value("task.source") == "boolean" or run.has_own("task.source"))),
    Correction(3, "kept epoch",
        "a single multi-task start keeps the epoch that fits best",
        lambda run: run.value("train.protocol") == "multi_task"
        and run.value("train.restarts") == 1 and run.value("train.keep_epoch") is None),
    Correction(3, "restarts' probes",
        "under restarts, a probe's reference is that of the start that it reads",
        lambda run: run.value("train.restarts") > 1 and run.value("record.probes")),
    Correction(3, "your net's layers",
        "probes, xdg and protect follow the traced layers of your own model",
        lambda run: run.has_own_model
        and (run.value("record.probes") or run.may_use("xdg") or run.may_use("protect")),
        changes_data=True),
    Correction(4, "table columns",
        "a table's ids are left out, its tasks keep the file's order, and a test file never trains",
        lambda run: run.value("task.source") in _FILES
        and (run.reads_tables or run.value("task.task_column")), changes_data=True),
    Correction(4, "scaling",
        "features are scaled in float64, targets too, and permuted rows all alike",
        lambda run: run.value("task.standardise"), changes_data=True),
    Correction(4, "target",
        "no task ends on a score that a constant answer reaches",
        lambda run: run.value("train.target_accuracy") is not None
        and (run.has_own_data or run.value("train.target_accuracy") < 0.95)),
    Correction(4, "noisy fit",
        "a multi-task run keeps its best epoch by validation, unless its tasks are Boolean",
        lambda run: run.value("train.protocol") == "multi_task"
        and run.value("train.keep_epoch") is None
        and run.value("task.source") not in ("parity", "boolean")),
    Correction(4, "xdg's layers",
        "xdg silences only the hidden dense and convolutional layers that tracing finds",
        lambda run: "xdg" in run.value("train.strategy")
        and (run.has_own_model or run.entry["variant"] in ("modular", "shared"))),
    Correction(4, "going on",
        "a warm start knows old tasks by their data, and holds out no row that has trained",
        lambda run: run.value("train.init_from")
        and (run.has_own_data or run.has_own("train.strategy") or run.value("task.order"))),
    Correction(4, "head classes",
        "a task's own head answers only with the classes of its training rows",
        lambda run: run.value("task.scenario") == "task" and run.has_own_data
        and run.value("task.source") not in ("boolean", "permuted_images", "split_images")),
    Correction(4, "inferred tasks",
        "a task is inferred without cancellation, from summaries that hold no row",
        lambda run: run.value("task.context") == "clustered" or (
            run.value("task.scenario") in ("domain", "class")
            and (run.value("task.inference") != "mean" or run.value("task.source") == "files"
                 or run.has_own("task.source")))),
    Correction(4, "hidden classes",
        "protect hides no unseen class",
        lambda run: run.may_use("protect") and run.value("task.unseen_classes") == "hide"),
    Correction(4, "sorted rows",
        "replay, agem and ewc spread their sample over sorted rows",
        lambda run: run.has_own("task.source")
        and any(name in run.value("train.strategy") for name in ("replay", "agem", "ewc"))),
    Correction(4, "your net's steps",
        "the sparse engine takes only operations that it knows",
        lambda run: run.has_own_model
        and (run.entry.get("engine") or run.value("train.engine")) == "sparse"),
    Correction(4, "streams",
        "a stream finds its own tasks, and reads no row before it arrives",
        lambda run: run.value("train.protocol") == "stream"),
)
# Only the optimiser itself tells whether this one touches a run.
SCHEDULE_FREE = Correction(4, "schedule-free",
    "a schedule-free optimiser is scored at its averaged weights", lambda run: False)
# fmt: on
# Of the keys that can be swept, the table reads these.
_KEYS = (
    *("task.source", "task.class_groups", "task.scenario", "train.strategy", "train.init_from"),
    *("train.protocol", "train.restarts", "train.keep_epoch"),
    *("task.task_column", "task.standardise", "train.target_accuracy", "task.context"),
    *("task.inference", "task.unseen_classes", "train.engine", "task.order"),
)


def corrections_of_run(stored: Content, entry: Mapping[str, Any]) -> list[Correction]:
    begun_in, run = stored.get(BEGUN_IN, FORMAT), OldRun(stored, entry)
    return [own for own in CORRECTIONS if begun_in < own.format and own.touches(run)]


def corrections_of_folder(folder: Path, stored: Content) -> list[Correction]:
    """Returns those that touch any of the folder's runs, finished or not."""
    if BEGUN_IN not in stored:
        return []
    has_stopped_runs = any(Checkpoints(folder).path.glob("[!.]*"))
    runs = [*stored["runs"], *(_possible_runs(stored["config"]) if has_stopped_runs else ())]
    found = {own for run in runs for own in corrections_of_run(stored, run)}
    return [own for own in CORRECTIONS if own in found]


def _possible_runs(config: Json) -> Iterator[Mapping[str, Any]]:
    """Yields all that a checkpoint may belong to, since it does not say what was swept for it."""
    keys = [key for key in _KEYS if key in config["sweep"]]
    for variant in config["variants"]:
        values = [[stored_value(config, key, variant), *config["sweep"][key]] for key in keys]
        for point in itertools.product(*values):
            yield {"variant": variant, "overrides": dict(zip(keys, point, strict=True))}


def in_words(corrections: list[Correction]) -> str:
    changes = "; ".join(own.change for own in corrections)
    return f"it was begun before {len(corrections)} correction(s) that may touch it ({changes})"
