"""Measurements that several experiments take from a run folder."""

import resource
from collections.abc import Callable, Mapping

import flax.traverse_util
import jax
import numpy as np
import optax

import adn_jax as adn
from experiments.common.runs import Run

LAYERS = (0, 1)
Arrays = Mapping[str, np.ndarray]
Weights = dict[str, np.ndarray]  # The keys are names such as `linear_0/kernel`.


def peak_memory(results: adn.Results, run: Run) -> dict[str, int]:
    """Returns the most memory that this process has held so far, for all its workers together."""
    return {"peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000}


def active_neurons(arrays: Arrays, layer: int) -> np.ndarray:
    """Returns each task's final active subnet as `[task, neuron]`, the most active neuron first."""
    mean_activation = arrays[f"task/mean_activation_{layer}"][-1]
    size = int(adn.probes.active_subnet(mean_activation[0]).sum())
    return np.argsort(-mean_activation)[:, :size]


def weights(snapshot: adn.Snapshot) -> dict[str, jax.Array]:
    flat = flax.traverse_util.flatten_dict(snapshot.variables["params"], sep="/")
    return {f"weights/{name}": array for name, array in flat.items()}


WEIGHTS_PROBE = adn.Probe(weights)


def weights_after(arrays: Arrays, task: int) -> Weights:
    """Copies the weights that `WEIGHTS_PROBE` recorded after `task`, or before training for -1."""
    prefix = "task/weights/"
    return {
        name.removeprefix(prefix): readings[task + 1].copy()
        for name, readings in arrays.items()
        if name.startswith(prefix)
    }


def tester(results: adn.Results, run: Run) -> Callable[[Weights], np.ndarray]:
    """Returns a function that gives each task's test accuracy under other weights."""
    tasks = results.tasks(run)
    model, variables = results.model(run)
    learner = adn.learner(model, optax.adamw(0.0))
    state = learner.init(jax.random.key(0), tasks, variables)

    def accuracy(weights: Weights) -> np.ndarray:
        params = flax.traverse_util.unflatten_dict(weights, sep="/")
        return np.asarray(learner.evaluate(state.with_params(params), tasks))

    return accuracy
