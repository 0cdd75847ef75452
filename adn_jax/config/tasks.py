"""The task sources that a config can name, and the cues that a variant gets."""

import functools
from collections.abc import Collection

from adn_jax.config import file_tasks
from adn_jax.config.builder import Builder, Settings
from adn_jax.config.file_tasks import SPLIT_KEYS, DataCache, first_tasks, split_of
from adn_jax.config.models import Functions, Variant
from adn_jax.errors import InputError
from adn_jax.tasks import Tasks, modular_addition, parity, with_cues
from adn_jax.tasks.assembly import in_order_of_data, reorder
from adn_jax.tasks.boolean import boolean_tasks
from adn_jax.tasks.cues import classes_by_task
from adn_jax.tasks.going_on import encoded_like, with_cues_of

# With these keys and the seed unchanged, a task draws the same cues.
CUE_KEYS = (
    "task.context",
    "task.task_vector",
    "task.context_size",
    "task.task_vector_size",
    "task.vector_kind",
    "task.vector_ones",
    "task.task_vector_scale",
    "task.correlation",
    "task.baseline_vectors",
)


def _parity(settings: Settings, seed: int, cache: DataCache, scales: bool) -> Tasks:
    train_fraction, split_seed = split_of(settings, seed)
    return parity(
        seed,
        settings["task.supports"],
        num_tasks=settings["task.num_tasks"] or 4,
        num_bits=settings["task.num_bits"],
        support_size=settings["task.support_size"],
        num_samples=settings["task.num_samples"],
        train_fraction=train_fraction,
        split_seed=split_seed,
    )


def _modular_addition(settings: Settings, seed: int, cache: DataCache, scales: bool) -> Tasks:
    train_fraction, split_seed = split_of(settings, seed)
    primes = first_tasks(settings["task.primes"], settings, "task.primes")
    return modular_addition(split_seed, primes, train_fraction)


def _boolean(settings: Settings, seed: int, cache: DataCache, scales: bool) -> Tasks:
    return boolean_tasks(file_tasks.boolean_functions(settings, cache), *split_of(settings, seed))


_OF_ALL = ("task.num_tasks", *SPLIT_KEYS)
_OF_FILES = (
    *_OF_ALL,
    "task.files",
    "task.label_column",
    "task.standardise",
)
# A source gets the seed and the data cache. A run's tasks are data, so no key here is traced.
SOURCES: dict[str, Builder[Tasks]] = {
    "parity": Builder(
        _parity,
        (*_OF_ALL, "task.supports", "task.num_bits", "task.support_size", "task.num_samples"),
    ),
    "modular_addition": Builder(_modular_addition, (*_OF_ALL, "task.primes")),
    "boolean": Builder(
        _boolean,
        (*_OF_ALL, "task.files", "task.label_column", "task.graphs"),
        ignores=file_tasks.unused_by_boolean_functions,
    ),
    "files": Builder(
        file_tasks.labelled_files,
        (*_OF_FILES, "task.class_groups", "task.task_column", "train.loss"),
        ignores=file_tasks.unused_by_labelled_files,
    ),
    "permuted_images": Builder(
        functools.partial(file_tasks.from_one_set, file_tasks.permute_features),
        (*_OF_FILES, "task.scenario"),
        ignores=file_tasks.unused_by_one_set,
    ),
    "split_images": Builder(
        functools.partial(file_tasks.from_one_set, file_tasks.split_classes),
        (*_OF_FILES, "task.class_groups", "task.scenario"),
        ignores=file_tasks.unused_by_one_set,
    ),
}
OWN_SOURCE = Builder(
    file_tasks.own_tasks,
    (*_OF_ALL, "task.source", "task.standardise", "train.loss"),
    ignores=file_tasks.unused_by_own_tasks,
)


def _own_cues(tasks: object) -> list[str]:
    """Names the cues that a user's tasks bring along, which are not drawn again."""
    return [name for name in ("contexts", "task_vectors") if getattr(tasks, name, None) is not None]


def _wanted_cues(settings: Settings, variant: Variant, own: Collection[str]) -> dict[str, str]:
    """Returns the variant's cues that are still to be made, by the name of their key."""
    wanted = {}
    lacks_dendrites = variant.context != "one_hot" and settings["model.segments"] == 0
    if variant.context and not lacks_dendrites and "contexts" not in own:
        wanted["context"] = variant.context
    if variant.task_vector and "task_vectors" not in own:
        wanted["task_vector"] = variant.task_vector
    return wanted


def _kind(settings: Settings, name: str, wanted: str) -> str:
    """Returns what `with_cues` calls the cue that the variant wants, under these settings."""
    if wanted == "one_hot":
        return wanted
    if settings[f"task.{name}"] != "vectors":
        return settings[f"task.{name}"]
    return settings["task.baseline_vectors"] if wanted == "baseline" else wanted


def _with_cues(settings: Settings, tasks: Tasks, variant: Variant, seed: int) -> Tasks:
    own = _own_cues(tasks)
    wanted = _wanted_cues(settings, variant, own)
    kinds = {name: _kind(settings, name, cue) for name, cue in wanted.items()}
    is_scaled = variant.task_vector != "one_hot"
    cued = with_cues(
        tasks,
        seed,
        kinds.get("context"),
        kinds.get("task_vector"),
        scenario=settings["task.scenario"],
        context_size=settings["task.context_size"],
        task_vector_size=settings["task.task_vector_size"],
        vector_ones=settings["task.vector_ones"],
        vector_kind=settings["task.vector_kind"],
        correlation=settings["task.correlation"],
        task_vector_scale=settings["task.task_vector_scale"] if is_scaled else 1.0,
        max_clusters=settings["task.max_clusters"],
    )
    head_per_task = cued.head_per_task or tasks.head_per_task
    return cued.replace(
        head_per_task=head_per_task,
        head_classes=classes_by_task(tasks) if head_per_task else None,
        clusters=tasks.clusters if "contexts" in own else cued.clusters,
        means=cued.means if tasks.means is None else tasks.means,
        **{name: getattr(tasks, name) for name in own},
    )


def _unused_by_cues(settings: Settings, variant: Variant, own: Collection[str]) -> set[str]:
    used = set()
    for name, cue in _wanted_cues(settings, variant, own).items():
        if cue == "one_hot":
            continue
        kind = _kind(settings, name, cue)
        used.add(f"task.{name}")
        if name == "task_vector" and kind != "none":
            used.add("task.task_vector_scale")
        if kind in ("u", "c"):
            used |= {f"task.{name}_size", "task.vector_ones", "task.vector_kind"}
            if cue == "baseline":
                used.add("task.baseline_vectors")
        if kind == "c":
            used.add("task.correlation")
        if kind == "clustered":
            used.add("task.max_clusters")
    if variant.context not in (None, "one_hot") and settings["model.segments"] == 0:
        used.add("model.segments")
    return {*CUE_KEYS, "task.max_clusters", "model.segments"} - used


CUES = Builder(
    _with_cues,
    (*CUE_KEYS, "task.max_clusters", "task.scenario", "model.segments"),
    ignores=_unused_by_cues,
)


def _source(settings: Settings) -> Builder[Tasks]:
    source = settings["task.source"]
    if isinstance(source, str):
        return SOURCES[source]
    return OWN_SOURCE


def _has_own_order(settings: Settings, seed: int, cache: DataCache) -> bool:
    """Tells whether the rows come from a user's files or arrays, whose order a stream keeps."""
    source = settings["task.source"]
    if isinstance(source, str):
        return source == "files"
    return not isinstance(cache.own_data(source, seed), Tasks)


def build_tasks(
    settings: Settings, variant: Variant, seed: int, cache: DataCache, earlier: Tasks | None = None
) -> Tasks:
    """Builds a run's tasks in their training order, with the variant's cues.

    They take their encoding, and the cues of the first ones, from any `earlier` tasks.
    """
    source = _source(settings)
    if settings["task.files"] and "task.files" not in source.keys:
        raise InputError("these tasks read no task.files; use own_data or a boolean preset")
    tasks = source(settings, seed, cache, earlier is None)
    if settings["task.order"]:
        tasks = reorder(tasks, settings["task.order"])
    if settings["train.protocol"] == "stream" and _has_own_order(settings, seed, cache):
        tasks = in_order_of_data(tasks)
    if earlier is None:
        return CUES(settings, tasks, variant, seed)
    cued = CUES(settings, encoded_like(earlier, tasks), variant, seed)
    return with_cues_of(earlier, cued)


def keys_used_by_tasks(
    settings: Settings, variant: Variant, seed: int, cache: DataCache
) -> set[str]:
    source = settings["task.source"]
    own = [] if isinstance(source, str) else _own_cues(cache.own_data(source, seed))
    return {
        "task.source",
        "task.files",
        "task.order",
        *_source(settings).used_keys(settings, seed, cache),
        *CUES.used_keys(settings, variant, own),
    }


def boolean_functions(settings: Settings, cache: DataCache) -> Functions:
    """Returns the Boolean functions in training order, or None for other kinds of task."""
    if _source(settings) is not SOURCES["boolean"]:
        return None
    functions = file_tasks.boolean_functions(settings, cache)
    return [functions[task] for task in settings["task.order"] or range(len(functions))]
