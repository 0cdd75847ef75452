"""Numbers that a study takes from a run's recorded arrays, and saves beside its result."""

from typing import Any

import numpy as np

import adn_jax as adn
from experiments.harness import Run

# What `subnets` reads, as a value of `record.probes`.
SUBNET_PROBES = ("activations", "gates", "movement")
LAYERS = (0, 1)


def subnets(results: adn.Results, run: Run) -> dict[str, Any]:
    """Each task's active neurons: what they share, their gates, and how their dendrites moved.

    Every value is a list by layer.
    """
    arrays = results.arrays(run)
    layers = [_subnets_of_layer(arrays, layer) for layer in LAYERS]
    return {name: [layer[name] for layer in layers] for name in layers[0]}


def _subnets_of_layer(arrays: dict[str, np.ndarray], layer: int) -> dict[str, Any]:
    mean_activation = arrays[f"task/mean_activation_{layer}"][-1]
    active = adn.probes.active_subnet(mean_activation)
    size = int(active[0].sum())
    neurons = np.argsort(-mean_activation)[:, :size]  # [task, neuron], the most active first.
    gates = arrays[f"task/gates_{layer}"]
    tasks = [_movement(arrays, layer, task, neurons[task]) for task in range(len(neurons))]
    return {
        "overlap": adn.probes.overlap(active),
        "gates_before": gates[0].T[neurons],  # [task, neuron, context]
        "gates_after": gates[-1].T[neurons],
        "segment_gates": arrays[f"task/segment_gates_{layer}"][-1].T[neurons[:, 0]],
    } | {name: [task[name] for task in tasks] for name in tasks[0]}


def _movement(
    arrays: dict[str, np.ndarray], layer: int, task: int, neurons: np.ndarray
) -> dict[str, np.ndarray]:
    """Means over `neurons` by epoch, for the segments that the task chose at its end."""
    segments = arrays[f"task/chosen_segments_{layer}"][task + 1, task, neurons]
    dwm = arrays[f"epoch/dwm_{layer}"][:, segments, neurons].mean(axis=-1)
    dam_by_context = arrays[f"epoch/dam_{layer}"][:, :, segments, neurons].mean(axis=-1)
    task_in_training = arrays["epoch/position"][:, 0]
    return {
        "dwm": dwm,
        "dam": dam_by_context[:, task],
        "dam_in_training": dam_by_context[np.arange(len(dwm)), task_in_training],
    }
