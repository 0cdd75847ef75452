"""Cues: the contexts and task vectors that tell a model which task it is on."""

from typing import Literal

import chex
import jax
import jax.numpy as jnp
import numpy as np

from adn_jax.errors import InputError
from adn_jax.randomness import Purpose, host_rng
from adn_jax.tasks.sequence import Split, Tasks

Cue = str | chex.Array | None
SCENARIOS = ("shared_head", "task", "domain", "class")
_LEAST_ROOM = 8
_BLOCK_CELLS = 2**18


def cue_vectors(
    rng: np.random.RandomState,
    num_tasks: int,
    *,
    size: int = 400,
    ones: int = 20,
    correlation: float = 0.0,
    kind: Literal["binary", "dense"] = "binary",
) -> np.ndarray:
    """Draws one vector per task, with a chosen cosine between any two of them.

    Args:
        rng: The source of randomness.
        num_tasks: The number of vectors.
        size: The number of entries of a vector.
        ones: The squared length of a vector, which for a binary one is its number of ones.
        correlation: The cosine between two vectors. It is 0 for U vectors.
        kind: `"binary"` vectors have `round(correlation * ones)` ones in common, and each other
            one belongs to a single task. `"dense"` vectors mix random orthogonal directions.

    Returns:
        An array `[task, size]`.

    >>> vectors = cue_vectors(np.random.RandomState(0), 2, size=10, ones=4, correlation=0.5)
    >>> (vectors @ vectors.T).tolist()
    [[4.0, 2.0], [2.0, 4.0]]
    """
    common = round(correlation * ones)
    private = ones - common
    needed = common + num_tasks * private if kind == "binary" else num_tasks + 1
    if needed > size:
        raise InputError(
            f"{num_tasks} {kind} vectors of correlation {correlation:g} need {needed} entries, "
            f"but have {size}; raise `size`" + (", or lower `ones`" if kind == "binary" else "")
        )
    if kind == "dense":
        basis = np.linalg.qr(rng.standard_normal((needed, size)).T)[0].T
        mixed = correlation**0.5 * basis[0] + (1 - correlation) ** 0.5 * basis[1:]
        return (ones**0.5 * mixed).astype(np.float32)
    places = rng.permutation(size)
    vectors = np.zeros((num_tasks, size), np.float32)
    vectors[:, places[:common]] = 1
    np.put_along_axis(vectors, places[common:needed].reshape(num_tasks, private), 1, axis=1)
    return vectors


def input_means(tasks: Tasks) -> np.ndarray:
    """Returns the mean training input of each task, as `[task, feature]`."""
    x, rows, counts = map(np.asarray, (tasks.x, tasks.train.rows, tasks.train.counts))
    means = np.zeros((tasks.num_tasks, x.shape[1]), np.float32)
    step, by_rows = max(_BLOCK_CELLS // x.shape[1], 1), {}
    for task, count in enumerate(counts):
        own = rows[task, :count]
        if (key := own.tobytes()) not in by_rows:  # Permuted tasks all have the same rows.
            blocks = (x[own[start : start + step]] for start in range(0, count, step))
            by_rows[key] = sum(block.sum(axis=0, dtype=float) for block in blocks) / max(count, 1)
        means[task] = by_rows[key]
    if tasks.columns is None:
        return means
    return np.take_along_axis(means, np.asarray(tasks.columns), axis=1)


def classes_by_task(tasks: Tasks) -> jax.Array | None:
    """Marks the classes `[task, output]` of each task's training rows; None for other labels."""
    return None if tasks.train.labels.ndim > 2 else _has_class(tasks.train, tasks.outputs)


_has_class = jax.jit(Split.has_class, static_argnums=1)


def default_room(tasks: Tasks) -> int:
    return max(2 * tasks.num_tasks, _LEAST_ROOM)


def _most_vectors(size: int, ones: int, correlation: float, kind: str) -> int:
    """Returns how many of `cue_vectors` fit into their entries."""
    common = round(correlation * ones)
    return size - 1 if kind == "dense" or common == ones else (size - common) // (ones - common)


def _room_and_vectors(tasks: Tasks, wanted: int | None, limits: list[int]) -> tuple[int, int]:
    """Returns the room for found tasks, and the number of vectors to draw for it and its spare.

    The default room yields to the `limits` on vectors, but not below the number of true tasks.
    """
    if wanted:
        return wanted, wanted + 1
    fitting = min([default_room(tasks) + 1, *limits])
    return max(fitting - 1, tasks.num_tasks), max(fitting, tasks.num_tasks)


def with_cues(
    tasks: Tasks,
    seed: int = 0,
    contexts: Cue = "u",
    task_vectors: Cue = "u",
    *,
    scenario: str = "shared_head",
    context_size: int = 400,
    task_vector_size: int = 400,
    vector_ones: int = 20,
    vector_kind: Literal["binary", "dense"] = "binary",
    correlation: float = 0.9,
    task_vector_scale: float = 1.0,
    max_clusters: int | None = None,
    for_stream: bool = False,
) -> Tasks:
    """Gives each task a context for the dendrites and a vector to append to the input.

    Args:
        tasks: The tasks. Any cues that they already have are replaced.
        seed: The vectors are those that a run of this seed draws.
        contexts, task_vectors: `"u"` (uncorrelated), `"c"` (correlated), `"one_hot"`, `"mean"`
            (the task's mean training input), None, or your own array `[task, size]`. With the
            contexts `"clustered"`, no task is ever given: training finds the tasks, and a row's
            context is the mean input of its found task.
        scenario: `"shared_head"` has one head, and `"task"` has one per task, which answers only
            with that task's classes. Under `"domain"` and `"class"`, a test row gets the cues of
            the task whose mean input is nearest.
        context_size, task_vector_size: The numbers of entries of U and C vectors.
        vector_ones, vector_kind: The `ones` and `kind` of `cue_vectors`.
        correlation: The cosine between two C vectors.
        task_vector_scale: A factor on the task vectors.
        max_clusters: The room for found tasks. The default is two for each true one and at least
            8, as far as there are cues for them.
        for_stream: Whether to draw cues for all that room, as clustered contexts do too. Without
            it, a stream can find only as many tasks as there are.

    >>> from adn_jax import tasks
    >>> tasks.with_cues(tasks.parity(0), seed=0, contexts="c", task_vectors=None).contexts.shape
    (4, 400)
    """
    if scenario not in SCENARIOS:
        raise InputError(f"unknown scenario '{scenario}'; use {', '.join(SCENARIOS)}")
    if scenario == "class" and tasks.train.labels.ndim > 2:
        raise InputError("`scenario=class` needs tasks with class labels; use task or domain")

    cues = {"contexts": contexts, "task_vectors": task_vectors}
    kinds = {name: cue.lower() if isinstance(cue, str) else None for name, cue in cues.items()}
    sizes = {"contexts": context_size, "task_vectors": task_vector_size}
    finds_tasks = for_stream or kinds["contexts"] == "clustered"
    if kinds["contexts"] == "clustered":
        kinds["contexts"] = "mean"

    def cosine(name: str) -> float:
        return correlation if kinds[name] == "c" else 0.0

    room, count = None, tasks.num_tasks
    if finds_tasks:
        rows = [len(cue) for cue in cues.values() if not isinstance(cue, str | None)]  # pyright: ignore[reportArgumentType]
        for name in (name for name in cues if kinds[name] in ("u", "c")):
            rows.append(_most_vectors(sizes[name], vector_ones, cosine(name), vector_kind))
        room, count = _room_and_vectors(tasks, max_clusters, rows)

    def build(name: str, purpose: Purpose) -> tuple[chex.Array | None, int | None]:
        """Returns the cue's array, and a bound on the non-zero entries of its rows."""
        cue = cues[name]
        if not isinstance(cue, str):
            return None if cue is None else _own_cue(cue, tasks.num_tasks, finds_tasks), None
        match kinds[name]:
            case "none":
                return None, None
            case "mean":
                return input_means(tasks), None
            case "one_hot":
                return np.eye(count if room is None else room + 1, dtype=np.float32), 1
            case "u" | "c":
                try:
                    vectors = cue_vectors(
                        host_rng(seed, purpose),
                        count,
                        size=sizes[name],
                        ones=vector_ones,
                        correlation=cosine(name),
                        kind=vector_kind,
                    )
                except InputError as error:
                    # The caller knows these two arguments by other names.
                    message = str(error).replace("`size`", "`context_size` and `task_vector_size`")
                    raise InputError(message.replace("`ones`", "`vector_ones`")) from None
                return vectors, vector_ones if vector_kind == "binary" else None
        raise InputError(f"unknown cue '{cue}'; use u, c, one_hot, mean, None or an array")

    contexts, active_context = build("contexts", Purpose.CONTEXTS)
    vectors, active_vector = build("task_vectors", Purpose.TASK_VECTORS)
    scales = {"contexts": 1.0, "task_vectors": task_vector_scale}
    return tasks.replace(
        contexts=contexts,
        active_context=active_context,
        task_vectors=None if vectors is None else vectors * np.float32(task_vector_scale),
        active_vector=active_vector,
        head_per_task=scenario == "task",
        head_classes=classes_by_task(tasks) if scenario == "task" else None,
        means=input_means(tasks) if scenario in ("domain", "class") else None,
        clusters=room,
        mean_cues=tuple((name, scales[name]) for name in cues if kinds[name] == "mean"),
    )


def _own_cue(cue: chex.Array, num_tasks: int, may_have_more: bool) -> chex.Array:
    cue = jnp.asarray(cue, jnp.float32)
    if cue.ndim != 2 or len(cue) < num_tasks or (len(cue) > num_tasks and not may_have_more):
        raise InputError(f"a cue has a row per task, shape ({num_tasks}, size), not {cue.shape}")
    return cue
