"""Probes that are recorded during training, ours and users' alike.

They run as programs of their own between chunks, so they cannot change the training.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from adn_jax import probes
from adn_jax.models import Variables
from adn_jax.models.adn import dendrite_weights
from adn_jax.tasks import Tasks
from adn_jax.training import evaluation
from adn_jax.training.learner import Learner, Trainee

Readings = dict[str, jax.Array]


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """A run at one moment, as a probe sees it."""

    learner: Learner
    trainee: Trainee
    seen: jax.Array  # How many tasks training has reached.
    reference: Any = None  # What the probe's `reference` kept of the untrained variables.

    @property
    def variables(self) -> Variables:
        return self.trainee.variables

    @property
    def tasks(self) -> Tasks:
        return self.learner.tasks

    def per_task(self, measure: Callable[[jax.Array], Any]) -> Any:
        """`measure(task)` for every task, stacked."""
        return jax.lax.map(measure, jnp.arange(self.tasks.num_tasks))

    def mean_activations(self, measure: Callable[[jax.Array], Any] = lambda x: x) -> list[Any]:
        """Per hidden layer, the mean `[task, unit]` of `measure(activation)` on the test rows."""
        return self.per_task(
            lambda task: evaluation.mean_activity(
                self.learner, self.trainee, self.tasks.test, task, measure
            )
        )


class Probe(NamedTuple):
    """A pure function from a `Snapshot` to named arrays.

    It is read before training, and then after each task or every `record.every` epochs.
    """

    read: Callable[[Snapshot], Readings]
    when: Literal["task", "epoch"] = "task"
    reference: Callable[[Variables], Any] = lambda variables: ()


def by_layer(name: str, layers: Sequence[jax.Array]) -> Readings:
    return {f"{name}_{layer}": value for layer, value in enumerate(layers)}


def _accuracy(snapshot: Snapshot) -> Readings:
    arguments = snapshot.learner, snapshot.trainee, snapshot.tasks.test
    if snapshot.tasks.means is None:
        return {"accuracy": snapshot.per_task(lambda task: evaluation.accuracy(*arguments, task))}
    accuracy, inference = snapshot.per_task(
        lambda task: evaluation.inferred_accuracy(*arguments, task, snapshot.seen)
    )
    return {"accuracy": accuracy, "task_inference": inference}


def _scores(snapshot: Snapshot) -> Readings:
    report = snapshot.learner.strategy.report
    reported = report(snapshot.trainee.strategy_state) if report else {}
    return _accuracy(snapshot) | {f"strategy/{name}": value for name, value in reported.items()}


def means_and_win_rates(snapshot: Snapshot) -> tuple[list[jax.Array], list[jax.Array]]:
    """Both by layer, as `[task, unit]`, from one pass over the test rows."""
    both = snapshot.mean_activations(lambda x: (x, probes.fires(x)))
    return [layer[0] for layer in both], [layer[1] for layer in both]


def _activations(snapshot: Snapshot) -> Readings:
    means, rates = means_and_win_rates(snapshot)
    return by_layer("mean_activation", means) | by_layer("win_rate", rates)


def _gates(snapshot: Snapshot) -> Readings:
    readings: Readings = {}
    for probe in (probes.gates, probes.segment_gates, probes.chosen_segments):
        layers = [probe(u, snapshot.tasks.contexts) for u in dendrite_weights(snapshot.variables)]
        readings |= by_layer(probe.__name__, layers)
    return readings


def _movement(snapshot: Snapshot) -> Readings:
    pairs = list(zip(dendrite_weights(snapshot.variables), snapshot.reference, strict=True))
    dwm = [probes.weight_movement(*pair) for pair in pairs]
    dam = [probes.activation_movement(*pair, snapshot.tasks.contexts) for pair in pairs]
    return by_layer("dwm", dwm) | by_layer("dam", dam)


SCORES = Probe(_scores)  # Always recorded: the results are made from it.
PROBES = {
    "activations": Probe(_activations),
    "gates": Probe(_gates),
    "movement": Probe(_movement, "epoch", dendrite_weights),
    "old_tasks": Probe(_accuracy, "epoch"),
}
