"""Builds a run's tasks from its source, with the cues that its variant gets."""

from collections.abc import Sequence

from adn_jax.config import file_tasks
from adn_jax.config.data_cache import DataCache
from adn_jax.config.features import with_features
from adn_jax.config.file_tasks import Reading
from adn_jax.config.models import Functions, Variant
from adn_jax.config.objects import same
from adn_jax.config.schema import keys_of, owned
from adn_jax.config.settings import Settings, as_arguments
from adn_jax.config.sources import OWN_SOURCES, SOURCES
from adn_jax.errors import InputError
from adn_jax.tasks import Tasks, arrivals, with_cues
from adn_jax.tasks.assembly import picked, reorder
from adn_jax.tasks.cues import classes_by_task
from adn_jax.tasks.going_on import with_cues_of
from adn_jax.tasks.places import among_earlier
from adn_jax.tasks.seen import Earlier, SeenTask, record

_CUE_FIELDS = {"context": "contexts", "task_vector": "task_vectors"}


def source_of(settings: Settings, seed: int, cache: DataCache) -> str:
    """Names the source. A user's own gives either arrays or finished `Tasks`."""
    source = settings["task.source"]
    if isinstance(source, str):
        return source
    return "own_tasks" if isinstance(cache.own_data(source, seed), Tasks) else "own_arrays"


def _brought_cues(settings: Settings, seed: int, cache: DataCache) -> list[str]:
    """Names the cues that a user's tasks bring along, which are not drawn again."""
    source = settings["task.source"]
    data = None if isinstance(source, str) else cache.own_data(source, seed)
    return [cue for cue, field in _CUE_FIELDS.items() if getattr(data, field, None) is not None]


def chosen_cues(
    settings: Settings, variant: Variant, seed: int, cache: DataCache
) -> dict[str, str]:
    """Returns the kind of each of the variant's cues that the config decides on."""
    brought, chosen = _brought_cues(settings, seed, cache), {}
    context = None if settings["model.segments"] == 0 else variant.context
    for cue, wanted in (("context", context), ("task_vector", variant.task_vector)):
        if wanted not in (None, "one_hot") and cue not in brought:
            letter = settings["task.baseline_vectors"] if wanted == "baseline" else wanted
            chosen[cue] = (
                letter if settings[f"task.{cue}"] == "vectors" else settings[f"task.{cue}"]
            )
    return chosen


def _with_cues(
    settings: Settings, tasks: Tasks, variant: Variant, seed: int, cache: DataCache
) -> Tasks:
    brought = [_CUE_FIELDS[cue] for cue in _brought_cues(settings, seed, cache)]
    chosen = chosen_cues(settings, variant, seed, cache)
    arguments = as_arguments(owned(settings, "cues"))
    del arguments["baseline_vectors"]
    for cue, field in _CUE_FIELDS.items():
        del arguments[cue]
        is_one_hot = getattr(variant, cue) == "one_hot" and field not in brought
        arguments[field] = "one_hot" if is_one_hot else chosen.get(cue)
    if variant.task_vector == "one_hot":
        arguments["task_vector_scale"] = 1.0
    scenario, room = settings["task.scenario"], settings["task.max_clusters"]
    is_stream = settings["train.protocol"] == "stream"
    mean_cues = tuple(own for own in tasks.mean_cues if own[0] in brought)
    if len(mean_cues) < len(brought):  # The user's cues have no rows for further tasks.
        room = room or tasks.clusters or tasks.num_tasks
    cued = with_cues(
        tasks, seed, scenario=scenario, max_clusters=room, for_stream=is_stream, **arguments
    )
    head_per_task = cued.head_per_task or tasks.head_per_task
    return cued.replace(
        head_per_task=head_per_task,
        head_classes=classes_by_task(tasks) if head_per_task else None,
        clusters=(tasks.clusters if brought else None) or cued.clusters,
        mean_cues=mean_cues + cued.mean_cues,
        means=cued.means if tasks.means is None or scenario == "task" else tasks.means,
        **{field: getattr(tasks, field) for field in brought},
    )


def _as_stream(settings: Settings, source: str, seed: int, tasks: Tasks) -> Tasks:
    """Puts the rows in the order in which they arrive. A user's own keep theirs."""
    if source in ("files", "own_arrays"):
        tasks = arrivals.in_order_of_data(tasks)
    wishes = [settings[f"task.{name}"] for name in ("visits", "visit_rows", "fade")]
    if any(wishes):
        return arrivals.as_stream(tasks, *wishes, seed=seed)
    return (
        tasks if tasks.ranks is None or settings["task.order"] else arrivals.in_order_of_file(tasks)
    )


def build_tasks(
    settings: Settings,
    variant: Variant,
    seed: int,
    cache: DataCache,
    earlier: Earlier | None = None,
    as_outline: bool = False,
) -> Tasks:
    """Builds a run's tasks in their training order, with the variant's cues.

    They take their encoding from any `earlier` net, and its tasks keep their places and cues.
    `as_outline` leaves any `task.features` at zero.
    """
    source = source_of(settings, seed, cache)
    for key in file_tasks.FILE_KEYS:
        if settings[key] and key not in keys_of(source):
            raise InputError(
                f"these tasks read no {key}; use own_data, or for truth tables a boolean preset"
            )
    is_stream = settings["train.protocol"] == "stream"

    def in_order(tasks: Tasks) -> Tasks:
        if settings["task.order"]:
            tasks = reorder(tasks, settings["task.order"])
        if earlier:
            tasks = among_earlier(tasks, earlier, settings["train.first_task"])
        return _as_stream(owned(settings, "tasks"), source, seed, tasks) if is_stream else tasks

    def opening(ordered: Tasks) -> Tasks:
        return arrivals.opening(ordered) if is_stream else picked(ordered, [0])

    of_source = owned(settings, source)
    reading = Reading(seed, cache, earlier and earlier.tasks, is_stream=is_stream)
    if is_stream or of_source.get("task.features"):
        reading = reading._replace(opening=lambda tasks: opening(in_order(tasks)))
    tasks = in_order((SOURCES | OWN_SOURCES)[source](of_source, reading))
    if of_source.get("task.features") or of_source.get("task.flips"):
        tasks = with_features(of_source, reading, tasks, opening(tasks), as_outline)
    cued = _with_cues(
        owned(settings, "tasks", "cues"), tasks.replace(ranks=None), variant, seed, cache
    )
    return with_cues_of(earlier.tasks, cued) if earlier else cued


def record_of(settings: Settings, tasks: Tasks, before: Sequence[SeenTask] = ()) -> list[SeenTask]:
    """Returns what a net has seen once it has trained on these tasks."""
    are_functions = tasks.is_boolean or same(settings["task.source"], "modular_addition")
    return record(tasks, before, are_functions)


def boolean_functions(settings: Settings, cache: DataCache) -> Functions:
    """Returns the Boolean functions in training order, or None for other kinds of task."""
    if not same(settings["task.source"], "boolean"):
        return None
    functions = file_tasks.boolean_functions(settings, cache)
    return [functions[task] for task in settings["task.order"] or range(len(functions))]
