"""The controls that a protected ADN must be seen beside, and the memory that each method keeps."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.memory import FLOAT_BYTES, sums_bytes
from experiments.common.runs import Run, Runs, percent
from experiments.common.tables import size_text
from experiments.streams.data import CLASSES, PIXELS

Tasks = adn.tasks.Tasks
# DER++ is charged one byte a pixel and a label, although our buffer holds floats.
STORED_ROW_BYTES = PIXELS + 1 + FLOAT_BYTES * CLASSES
FIRING_SHARE = 0.1
# These make a stream's preset train each task in one pass that it is told the ends of.
TOLD = {"train.protocol": "continual", "train.max_epochs": 1}
HEADER = ["Method", "Final accuracy, %", "Seeds", "Parameters", "Kept per task"]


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


def random_units(units: int) -> dict[str, Any]:
    """Returns the changes that turn a protected ADN's preset into `lda` on an untrained layer."""
    return {
        "model.hidden": (units,),
        "model.kappa": FIRING_SHARE,
        "model.segments": 0,
        "train.strategy": "lda",
        "train.max_epochs": 1,
        "train.batch_size": 1024,
        "record.evaluate": "ends",
    }


def online(runs: Runs) -> str:
    return percent(runs, "online_accuracy") if "online_accuracy" in runs[0] else ""


def listed(values: Iterable[float], form: str) -> str:
    return ", ".join(f"{value:{form}}" for value in values)


def changes_seen(runs: Runs) -> str:
    found = [delay is not None for run in runs for delay in run["delays"]]
    return f"{sum(found)} of {len(found)}"


def delays(runs: Runs) -> str:
    found = [delay for run in runs for delay in run["delays"] if delay is not None]
    return f"{min(found):,}–{max(found):,}"


def parameters(runs: Runs) -> str:
    return f"{runs[0].get('parameters') or runs[0]['live_parameters']:,}"


def kept_by_bank(config: ConfigDict) -> str:
    weights = net_parameters(config.train.protect_neurons) + CLASSES
    return size_text(FLOAT_BYTES * weights + summary_bytes(config))


def kept_by_lda(units: int) -> str:
    return f"nothing; {size_text(sums_bytes(units, CLASSES))} of sums in all"


def kept_by_derpp(config: ConfigDict) -> str:
    rows = config.train.replay_capacity // config.task.num_tasks
    return f"{size_text(rows * STORED_ROW_BYTES)}: {rows:,} rows"
