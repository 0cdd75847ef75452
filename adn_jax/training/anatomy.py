"""Puts the dendrite paper's probes together, to show which neurons each task uses."""

import dataclasses
import functools
import logging
from collections.abc import Mapping

import jax
import jax.numpy as jnp

from adn_jax import probes
from adn_jax.errors import InputError
from adn_jax.layers.watching import Request
from adn_jax.models import Modular, TracedLayer
from adn_jax.models.interface import requesting
from adn_jax.models.tracing import dendrite_paths
from adn_jax.training import evaluation
from adn_jax.training.dense import DENSE
from adn_jax.training.recording import Probe, Snapshot, dendrite_weights, means_and_win_rates

log = logging.getLogger("adn_jax")

SUBNET_SHARE = 0.01
FUNCTIONAL_SHARES = (0.01, 0.02, 0.05, 0.1, 1.0)


def subnet_size(units: int, share: float = SUBNET_SHARE) -> int:
    return max(round(share * units), 1)


def _subnets(mean: jax.Array, share: float) -> jax.Array:
    """Returns a layer's active subnets `[task, unit]`, each of at least one neuron."""
    return probes.active_subnet(mean, max(share, 1 / mean.shape[-1]))


def _subnet_accuracy(snapshot: Snapshot, masks: Mapping[int, jax.Array]) -> jax.Array:
    """Computes each task's test accuracy with only its own neurons of the layers in `masks`."""
    setup = dataclasses.replace(snapshot.setup, engine=DENSE)

    def accuracy(task: jax.Array) -> jax.Array:
        keep = {layer: mask[task] for layer, mask in masks.items()}
        variables = requesting(snapshot.variables, Request(keep))
        masked = snapshot.state.replace(variables=variables)
        return evaluation.score(setup, masked, snapshot.tasks.test, task)

    return snapshot.per_task(accuracy)


def _unreadable(layer: TracedLayer) -> str | None:
    """Says why a dendrite layer's gates cannot be set beside its activations, if they cannot."""
    if layer.doubt is None and layer.activations is None:
        return "must be called once and feed at most one κWTA, whose result passes through expose"
    return layer.doubt


@functools.cache  # A probe is traced several times in a run.
def _say_left_out(reason: str) -> None:
    log.warning("warning: anatomy leaves out gates, dwm and dam where %s", reason)


def _dendrite_layers(snapshot: Snapshot, has_activations: bool) -> list[TracedLayer]:
    """Lists the dendrite layers, and says whose gates cannot be read."""
    network = snapshot.setup.network(snapshot.variables)
    layers = [layer for layer in network.layers if layer.segments]
    for layer in layers:
        if reason := _unreadable(layer):
            if not has_activations:
                raise InputError(f"anatomy has nothing to read, since {layer.name} {reason}")
            _say_left_out(f"{layer.name} {reason}")
    if network.reads_context and not (layers or isinstance(snapshot.setup.model.source, Modular)):
        _say_left_out("the net reads the context without a DendriticGate; it reads what you expose")
    return layers


def _read(share: float, snapshot: Snapshot) -> dict[str, jax.Array | list[jax.Array]]:
    means, rates = means_and_win_rates(snapshot)
    layers = _dendrite_layers(snapshot, bool(means))
    gated = [layer.activations for layer in layers if layer.activations is not None]
    functional_accuracy: jax.Array | list[jax.Array] = []
    if means:
        masks = {
            number: jnp.stack([_subnets(means[number], kept) for kept in FUNCTIONAL_SHARES])
            for number in gated or range(len(means))
        }
        functional_accuracy = jax.lax.map(functools.partial(_subnet_accuracy, snapshot), masks)
    gates_before, gates_after, dwm, dam = [], [], [], []
    task = jnp.arange(snapshot.tasks.num_tasks)[:, None]
    weights = dendrite_weights(snapshot.variables)
    for layer in layers:
        if _unreadable(layer):
            continue
        assert layer.segments is not None and layer.activations is not None
        place, gating = dendrite_paths(snapshot.variables).index(layer.segments), layer.gating
        mean, now, before = means[layer.activations], weights[place], snapshot.reference[place]
        contexts = snapshot.contexts
        _, neurons = jax.lax.top_k(mean, subnet_size(mean.shape[1], share))
        segment = probes.chosen_segments(now, contexts, gating)[task, neurons]
        gates_before.append(probes.gates(before, contexts, gating).T[neurons])
        gates_after.append(probes.gates(now, contexts, gating).T[neurons])
        dwm.append(probes.weight_movement(now, before)[segment, neurons])
        dam.append(probes.activation_movement(now, before, contexts)[task, segment, neurons])
    has_rows = jnp.asarray(snapshot.tasks.test.counts) > 0
    overlaps = [probes.overlap(_subnets(mean, share)) for mean in means]
    return {
        "overlap": [jnp.where(has_rows & has_rows[:, None], own, jnp.nan) for own in overlaps],
        "neurons_that_fire": [jnp.sum(rate > 0, axis=1) for rate in rates],
        "functional_shares": jnp.array(FUNCTIONAL_SHARES),
        "functional_accuracy": functional_accuracy,
        "gates_before": gates_before,
        "gates_after": gates_after,
        "dwm": dwm,
        "dam": dam,
    }


@functools.cache
def anatomy(share: float = SUBNET_SHARE) -> Probe:
    """Makes a probe of each task's active subnet, its most active neurons in each layer.

    `overlap` `[task, task]` and `neurons_that_fire` `[task]` are lists by exposed layer.
    `gates_before` and `gates_after` `[task, neuron, context]`, and `dwm` and `dam`
    `[task, neuron]`, are lists by dendrite layer, for the segment that the task's context chooses.
    `functional_accuracy` `[share, task]` is the test accuracy when the dendrite layers, or all
    exposed layers if there are none, keep only each of the `functional_shares`.

    A layer whose gates cannot be read, as under a learned context, is left out of the lists by
    dendrite layer, and a warning names it.

    Args:
        share: the share of a layer's neurons that makes an active subnet.

    >>> anatomy(share=0.05).when
    'task'
    """
    return Probe(functools.partial(_read, share), reference=dendrite_weights)
