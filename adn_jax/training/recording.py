"""Probes that read a state, ours and users' alike. They cannot change the training."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import chex
import jax
import jax.numpy as jnp

from adn_jax import probes
from adn_jax.errors import InputError
from adn_jax.models import TracedLayer, Variables
from adn_jax.models.interface import by_path
from adn_jax.models.tracing import dendrite_paths
from adn_jax.tasks import Tasks
from adn_jax.training import evaluation
from adn_jax.training.finding import as_found
from adn_jax.training.setup import Setup
from adn_jax.training.state import State

_PLASTICITY_ROWS = 1000
Readings = dict[str, jax.Array]
Tree = TypeVar("Tree")


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """A run at one moment, as a probe sees it.

    Attributes:
        state: the run's `State`. Its `variables` and the run's `tasks` are attributes too.
        reference: what the probe's `reference` kept of the untrained variables.

    >>> def mean_of_first_layer(snapshot):
    ...     return {"mean": snapshot.mean_activations()[0]}  # [task, unit]
    >>> probe = Probe(mean_of_first_layer)
    """

    setup: Setup
    state: State
    reference: Any = None
    evaluate: str = "all"  # A sweep's recorded probes get its `record.evaluate`.

    @property
    def variables(self) -> Variables:
        return self.state.variables

    @property
    def tasks(self) -> Tasks:
        return self.setup.tasks

    @property
    def contexts(self) -> jax.Array:
        """The context `[task, size]` that each task gets, also where tasks are found."""
        cued, _ = as_found(self.setup, self.state)
        contexts = jnp.asarray(cued.tasks.contexts)
        if not self.setup.finds_tasks:
            return contexts
        return contexts[self.per_task(functools.partial(evaluation.cue_of, self.setup, self.state))]

    @property
    def layers(self) -> tuple[TracedLayer, ...]:
        """The model's layers, in the order of their calls."""
        return self.setup.network(self.variables).layers

    def per_task(self, measure: Callable[[jax.Array], Tree]) -> Tree:
        """Stacks `measure(task)` for every task."""
        return evaluation.per_task(self.tasks, measure)

    def mean_activations(self, measure: Callable[[jax.Array], Tree] = lambda x: x) -> list[Tree]:
        """Averages `measure(activations)` over the test rows, as `[task, unit]` for each layer.

        Under `record.evaluate=ends`, a recorded probe gets NaN for the tasks that are not tested.
        """

        def of_task(task: jax.Array) -> list[Tree]:
            return evaluation.mean_activity(self.setup, self.state, self.tasks.test, task, measure)

        if self.evaluate != "ends":
            return self.per_task(of_task)
        due = evaluation.due(self.setup, self.state, self.evaluate)
        return evaluation.per_task_in(due, self.tasks, of_task)


def dendrite_weights(variables: Variables) -> list[jax.Array]:
    """Returns all dendrite weights, in the order of `dendrite_paths`."""
    weights = by_path(variables.get("params")) | by_path(variables.get("frozen"))
    return [weights[path] for path in dendrite_paths(variables)]


def dendrite_layers(snapshot: Snapshot) -> list[tuple[TracedLayer, int]]:
    """Returns each dendrite layer with its place in `dendrite_weights`, or refuses if in doubt."""
    paths = dendrite_paths(snapshot.variables)
    # A layer that is called twice is listed once.
    layers = {layer.segments: layer for layer in snapshot.layers if layer.segments}
    for layer in layers.values():
        if layer.doubt:
            raise InputError(f"the dendrites cannot be probed, since {layer.name} {layer.doubt}")
    return [(layer, paths.index(path)) for path, layer in layers.items()]


class Probe(NamedTuple):
    """A measurement of a run, which `learner.probe` reads once and a sweep can record.

    Args:
        read: a pure function from a `Snapshot` to named arrays.
        when: a run reads the probe before training, and then after each `"task"`, or with
            `"epoch"` every `record.every` epochs, or with `"test"` whenever it is tested.
        reference: picks what `read` needs of the untrained variables.

    >>> size = Probe(lambda snapshot: {"size": jnp.abs(snapshot.variables["params"]["w"]).sum()})
    """

    read: Callable[[Snapshot], dict[str, Any]]
    when: Literal["task", "epoch", "test"] = "task"
    reference: Callable[[Variables], chex.ArrayTree] = lambda variables: ()


def _by_layer(name: str, layers: Sequence[jax.Array]) -> Readings:
    return {f"{name}_{layer}": value for layer, value in enumerate(layers)}


def _test_scores(snapshot: Snapshot, evaluate: str) -> Readings:
    scores = evaluation.scores(snapshot.setup, snapshot.state, snapshot.tasks.test, evaluate)
    return {name: value for name, value in scores._asdict().items() if value is not None}


def _old_tasks(snapshot: Snapshot) -> Readings:
    return _test_scores(snapshot, "all" if snapshot.setup.evaluate == "all" else "seen")


def _scores(snapshot: Snapshot) -> Readings:
    setup, state = snapshot.setup, snapshot.state
    readings: Readings = {}
    if setup.protocol.is_tested(setup):
        readings = _test_scores(snapshot, setup.evaluate) | setup.protocol.other_scores(
            setup, state
        )
    if setup.finds_tasks:
        readings |= {"clusters": state.inference.found, "room_is_full": state.inference.is_full}
    if report := setup.strategy.report:
        for name, value in report(state.strategy_state).items():
            readings[f"strategy/{name}"] = value
    return readings


def means_and_win_rates(snapshot: Snapshot) -> tuple[list[jax.Array], list[jax.Array]]:
    """Returns each layer's mean activations and firing rates `[task, unit]` on the test rows."""
    both = snapshot.mean_activations(lambda x: (x, probes.fires(x)))
    return [mean for mean, _ in both], [rate for _, rate in both]


def _activations(snapshot: Snapshot) -> Readings:
    means, rates = means_and_win_rates(snapshot)
    return _by_layer("mean_activation", means) | _by_layer("win_rate", rates)


def _gates(snapshot: Snapshot) -> Readings:
    readings: Readings = {}
    weights = dendrite_weights(snapshot.variables)
    for layer, (traced, place) in enumerate(dendrite_layers(snapshot)):
        segments, gating = weights[place], traced.gating
        contexts = snapshot.contexts
        readings[f"gates_{layer}"] = probes.gates(segments, contexts, gating)
        readings[f"segment_gates_{layer}"] = probes.segment_gates(segments, contexts)
        readings[f"chosen_segments_{layer}"] = probes.chosen_segments(segments, contexts, gating)
    return readings


def _movement(snapshot: Snapshot) -> Readings:
    dwm, dam = [], []
    weights = dendrite_weights(snapshot.variables)
    for _, place in dendrite_layers(snapshot):
        now, before = weights[place], snapshot.reference[place]
        dwm.append(probes.weight_movement(now, before))
        dam.append(probes.activation_movement(now, before, snapshot.contexts))
    return _by_layer("dwm", dwm) | _by_layer("dam", dam)


def _plasticity(snapshot: Snapshot) -> Readings:
    setup, state = snapshot.setup, snapshot.state
    batch = setup.protocol.current_rows(setup, state, _PLASTICITY_ROWS)
    _, hidden = evaluation.predictor(setup, state, setup.protocol.latest_task(setup, state))(
        batch.x
    )
    # Tokens and positions count as further rows, and padding as rows of zeros.
    rows = [
        jnp.where(batch.valid[:, None, None], own.reshape(len(own), -1, own.shape[-1]), 0).reshape(
            -1, own.shape[-1]
        )
        for own in hidden
    ]
    weights, masks = by_path(state.params), by_path(state.variables.get("masks"))
    kernels = dict.fromkeys(own.kernel for own in snapshot.layers if own.kernel in weights)
    sizes = [jnp.abs(weights[path]).mean(where=masks.get(path)) for path in kernels if path]
    return (
        _by_layer("dead_units", list(map(probes.dead_share, rows)))
        | _by_layer("effective_rank", list(map(probes.effective_rank, rows)))
        | _by_layer("weight_size", sizes)
    )


def is_score(name: str) -> bool:
    """Tells the readings that an entry is made from apart from those of `record.probes`."""
    others = ("validation_matrix", "train_accuracy", "best_start", "best_epoch", "position")
    is_known = name in (*evaluation.Scores._fields, *others, "clusters", "room_is_full")
    return is_known or name.startswith("strategy/")


SCORES = Probe(_scores, "test")  # Every run records this, since its results are made from it.
PROBES = {
    "activations": Probe(_activations),
    "gates": Probe(_gates),
    "movement": Probe(_movement, "epoch", dendrite_weights),
    "old_tasks": Probe(_old_tasks, "epoch"),
    "plasticity": Probe(_plasticity, "test"),
}
