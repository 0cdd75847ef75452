"""The controls that a protected ADN must be seen beside, and the memory that each method keeps."""

import dataclasses
import resource
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.linalg
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.runs import Run, Runs
from experiments.streams.data import CLASSES, PIXELS

Tasks = adn.tasks.Tasks
FLOAT_BYTES = 4
# DER++ is charged one byte a pixel and a label, although our buffer holds floats.
STORED_ROW_BYTES = PIXELS + 1 + FLOAT_BYTES * CLASSES
FIRING_SHARE = 0.1
RIDGE_PENALTIES = (1e-4, 1e-2, 1.0)  # These are shares of a unit's mean sum of squares.
_BLOCK_ROWS = 4096
# These make a stream's preset train each task in one pass that it is told the ends of.
TOLD = {"train.protocol": "continual", "train.max_epochs": 1}
HEADER = ["Method", "Final accuracy, %", "Seeds", "Parameters", "Kept per task"]


def peak_memory(results: adn.Results, run: Run) -> dict[str, int]:
    """Returns the most memory that this process has held so far, for all its workers together."""
    return {"peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000}


def net_parameters(neurons: int) -> int:
    """Counts the weights of one task's own two layers, and of the head's rows that read them."""
    return (PIXELS + 1) * neurons + (neurons + 1) * neurons + neurons * CLASSES


def summary_bytes(config: ConfigDict) -> int:
    """Returns what the task inference keeps of one task."""
    task = config.task
    vectors = task.subspace_centres * (1 + task.subspace_directions)
    return FLOAT_BYTES * PIXELS * (vectors if task.inference == "subspaces" else 1)


def bytes_per_task(config: ConfigDict) -> int:
    """Returns what a protected ADN keeps for each task: its neurons, its gates and its summary."""
    weights = net_parameters(config.train.protect_neurons) + sum(config.model.hidden)
    return FLOAT_BYTES * weights + summary_bytes(config)


def bytes_on_stream(config: ConfigDict, num_tasks: int) -> int:
    """Adds the finder's moments and cues, and the sample of the current task's rows."""
    of_finder = FLOAT_BYTES * (3 * (PIXELS + CLASSES) + PIXELS)
    sample = config.train.sample_rows * (PIXELS + 1)
    return num_tasks * (bytes_per_task(config) + of_finder) + sample


def derpp_at_equal_memory(config: ConfigDict, num_tasks: int) -> dict[str, Any]:
    """Returns the changes that turn a protected ADN's preset into an MLP with DER++."""
    return {
        "variants": "mlp",
        "model.hidden": (256, 256),
        "train.strategy": "derpp",
        "train.replay_capacity": num_tasks * bytes_per_task(config) // STORED_ROW_BYTES,
        "train.schedule": "constant",
        "train.weight_decay": 0.0,
        "train.batch_size": 128,
        "task.num_tasks": num_tasks,
        "record.evaluate": "ends",
    }


def _alone(tasks: Tasks, task: int) -> Tasks:
    """Returns one task of a sequence, without its cues."""
    bare = dataclasses.replace(tasks, x=None, scaling=None, contexts=None, means=None)
    return dataclasses.replace(jax.tree.map(lambda leaf: leaf[task : task + 1], bare), x=tasks.x)


def bank(results: adn.Results, run: Run) -> dict[str, Any]:
    """Trains a separate ReLU net for each task, and tests them behind the run's task inference.

    Each net has as many neurons as the run gives a task, and trains as the run does.
    """

    def setting(key: str) -> Any:
        return results.setting(run, key)

    tasks, key = results.tasks(run), jax.random.key(run["seed"])
    tasks = tasks.replace(x=jnp.asarray(tasks.x))
    net = adn.models.MLP(CLASSES, (setting("train.protect_neurons"),) * 2)
    learner = adn.learner(
        net,
        optax.adamw(setting("train.learning_rate"), weight_decay=setting("train.weight_decay")),
        batch_size=setting("train.batch_size"),
        max_epochs=setting("train.max_epochs"),
        schedule=setting("train.schedule"),
        target_accuracy=None,
    )
    nets = [
        learner.train(jax.random.fold_in(key, task), _alone(tasks, task))[0].params
        for task in range(tasks.num_tasks)
    ]
    stacked = jax.tree.map(lambda *own: jnp.stack(own), *nets)

    def apply(params: Any, x: jax.Array, context: jax.Array) -> Any:
        return net.apply({"params": jax.tree.map(lambda leaf: leaf[context.argmax()], params)}, x)

    rule = None
    if setting("task.inference") == "subspaces":
        sizes = setting("task.subspace_centres"), setting("task.subspace_directions")
        rule = adn.tasks.subspaces(*sizes)
    # With the run's key and every task counted as learned, the summaries are the run's own.
    model, last = (lambda key: stacked, apply), tasks.num_tasks - 1
    tester = adn.learner(model, optax.sgd(0.0), inference=rule, first_task=last)
    accuracy = tester.evaluate(tester.init(key, tasks), tasks)
    return {"final": accuracy.mean(), "parameters": optax.tree.size(stacked)}


def _blocks(tasks: Tasks, split: adn.tasks.Split, task: int) -> list[tuple[np.ndarray, np.ndarray]]:
    x, labels, valid, _ = jax.device_get(tasks.batch(split, task))
    x, labels = x[valid], labels[valid]
    starts = range(0, len(x), _BLOCK_ROWS)
    return [(x[at : at + _BLOCK_ROWS], labels[at : at + _BLOCK_ROWS]) for at in starts]


def ridge(units: int, results: adn.Results, run: Run) -> dict[str, Any]:
    """Fits a ridge head on a fixed random layer, from sums that run over all tasks' rows.

    It needs no task, and its result does not depend on their order. The penalty is the best of
    `RIDGE_PENALTIES` on the validation rows.
    """
    tasks = results.tasks(run)
    tasks = tasks.replace(x=jnp.asarray(tasks.x))
    rng = np.random.default_rng(run["seed"])
    layer = rng.standard_normal((tasks.x.shape[1], units), np.float32)
    silent = units - round(FIRING_SHARE * units)

    def features(x: np.ndarray) -> np.ndarray:
        y = x @ layer
        return y * (y >= np.partition(y, silent, axis=1)[:, silent, None])

    squares, products = np.zeros((units, units)), np.zeros((units, tasks.outputs))
    for task in range(tasks.num_tasks):
        for x, labels in _blocks(tasks, tasks.train, task):
            fired = features(x)
            squares += fired.T @ fired
            products += fired.T @ np.eye(tasks.outputs, dtype=np.float32)[labels]
    scale = np.trace(squares) / units * np.eye(units)
    heads = [
        scipy.linalg.solve(squares + penalty * scale, products, assume_a="pos")
        for penalty in RIDGE_PENALTIES
    ]
    heads = np.array(heads, np.float32)

    def accuracy(split: adn.tasks.Split) -> np.ndarray:
        """Returns each head's mean over the tasks."""
        right = np.zeros((tasks.num_tasks, len(heads)))
        for task in range(tasks.num_tasks):
            for x, labels in _blocks(tasks, split, task):
                right[task] += np.sum((features(x) @ heads).argmax(axis=2) == labels, axis=1)
        return np.mean(right / np.asarray(split.counts)[:, None], axis=0)

    best = accuracy(tasks.validation).argmax()
    return {
        "final": accuracy(tasks.test)[best],
        "penalty": RIDGE_PENALTIES[best],
        "parameters": layer.size + heads[best].size,
        "sums_bytes": FLOAT_BYTES * (units * (units + 1) // 2 + products.size),
    }


def finals(runs: Runs) -> np.ndarray:
    """Returns each run's final accuracy in %."""
    return 100 * np.array([run.get("final") or run["average_accuracy"][-1] for run in runs])


def percent(runs: Runs) -> str:
    values = finals(runs)
    return f"{values.mean():.2f}" + (f" ± {values.std(ddof=1):.2f}" if len(values) > 1 else "")


def online(runs: Runs) -> str:
    return (
        percent([{"final": run["online_accuracy"]} for run in runs])
        if "online_accuracy" in runs[0]
        else ""
    )


def listed(values: Iterable[float], form: str) -> str:
    return ", ".join(f"{value:{form}}" for value in values)


def changes_seen(runs: Runs) -> str:
    found = [delay is not None for run in runs for delay in run["delays"]]
    return f"{sum(found)} of {len(found)}"


def delays(runs: Runs) -> str:
    found = [delay for run in runs for delay in run["delays"] if delay is not None]
    return f"{min(found):,}–{max(found):,}"


def size_text(size: float) -> str:
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"


def parameters(runs: Runs) -> str:
    return f"{runs[0].get('parameters') or runs[0]['live_parameters']:,}"


def kept_by_bank(config: ConfigDict) -> str:
    weights = net_parameters(config.train.protect_neurons) + CLASSES
    return size_text(FLOAT_BYTES * weights + summary_bytes(config))


def kept_by_ridge(runs: Runs) -> str:
    return f"nothing; {size_text(runs[0]['sums_bytes'])} of sums in all"


def kept_by_derpp(config: ConfigDict) -> str:
    rows = config.train.replay_capacity // config.task.num_tasks
    return f"{size_text(rows * STORED_ROW_BYTES)}: {rows:,} rows"


def final_validation(run: Run) -> float:
    return float(np.mean(run["validation_matrix"][-1]))
