"""What a trained network's tasks use and share: the dendrite paper's probes, put together."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from adn_jax import probes
from adn_jax.models import Variables
from adn_jax.models.adn import dendrite_weights
from adn_jax.training import evaluation
from adn_jax.training.dense import DENSE
from adn_jax.training.recording import Snapshot, means_and_win_rates

SUBNET_SHARE = 0.01
FUNCTIONAL_SHARES = (0.01, 0.02, 0.05, 0.1, 1.0)


def subnets(mean: jax.Array, share: float = SUBNET_SHARE) -> jax.Array:
    """A layer's active subnets `[task, unit]`, of at least one neuron."""
    return probes.active_subnet(mean, max(share, 1 / mean.shape[-1]))


def subnet_accuracy(snapshot: Snapshot, masks: Sequence[jax.Array]) -> jax.Array:
    """Each task's test accuracy with only its own neurons of `masks`, `[task, unit]` per layer."""
    learner, trainee = snapshot.learner.on(DENSE), snapshot.trainee

    def accuracy(task: jax.Array) -> jax.Array:
        keep = {"keep": {"hidden": tuple(mask[task] for mask in masks)}}
        masked = trainee._replace(variables=trainee.variables | keep)
        return evaluation.accuracy(learner, masked, snapshot.tasks.test, task)

    return snapshot.per_task(accuracy)


def anatomy(snapshot: Snapshot, initial: Variables) -> dict[str, Any]:
    """Lists are by layer; empty where the model exposes no activations or has no dendrites.

    Gates `[task, neuron, context]`, DWM and DAM `[task, neuron]` are those of each task's
    active subnet, the last two for the segment that the task's context chooses.
    """
    means, rates = means_and_win_rates(snapshot)
    contexts = snapshot.tasks.contexts
    readings: dict[str, Any] = {
        "overlap": [probes.overlap(subnets(mean)) for mean in means],
        "neurons_that_fire": [jnp.sum(rate > 0, axis=1) for rate in rates],
        "functional_shares": jnp.array(FUNCTIONAL_SHARES),
        "functional_accuracy": jax.lax.map(
            lambda masks: subnet_accuracy(snapshot, masks),
            [jnp.stack([subnets(m, s) for s in FUNCTIONAL_SHARES]) for m in means],
        )
        if means
        else [],
    }
    readings |= {name: [] for name in ("gates_before", "gates_after", "dwm", "dam")}
    task = jnp.arange(snapshot.tasks.num_tasks)[:, None]
    dendrites = dendrite_weights(snapshot.variables), dendrite_weights(initial)
    for mean, now, before in zip(means, *dendrites, strict=False):
        neurons = jax.lax.top_k(mean, max(round(SUBNET_SHARE * mean.shape[1]), 1))[1]
        segment = probes.chosen_segments(now, contexts)[task, neurons]
        readings["gates_before"].append(probes.gates(before, contexts).T[neurons])
        readings["gates_after"].append(probes.gates(now, contexts).T[neurons])
        readings["dwm"].append(probes.weight_movement(now, before)[segment, neurons])
        movement = probes.activation_movement(now, before, contexts)
        readings["dam"].append(movement[task, segment, neurons])
    return readings
