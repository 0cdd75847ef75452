"""Reads what a modular net's selections pick. This runs on the host, in NumPy."""

from typing import Any

import numpy as np

from adn_jax.errors import InputError
from adn_jax.models import Modular, Routing, Variables
from adn_jax.models.interface import nested_tuples


def _learned_routing(model: Modular, variables: Variables) -> Routing:
    selections = variables.get("params", {}).get("selection")
    if selections is None:
        raise InputError("`variables` has no params['selection']; pass those of this `Modular`")

    def picks(name: str, count: int) -> np.ndarray:
        # As in the net, the lower index wins a tie.
        return np.argsort(-np.asarray(selections[name]), axis=-1, kind="stable")[..., :count]

    layers = range(len(model.layers))
    inputs = [picks(f"inputs_{layer}", model.module_inputs).tolist() for layer in layers]
    modules = [picks(f"modules_{layer}", 1)[..., 0].tolist() for layer in layers if model.pool]
    return Routing(*nested_tuples([inputs, picks("outputs", model.outputs).tolist(), modules]))


def read_wiring(model: Modular, variables: Variables, task: int | None = None) -> Routing:
    """Returns what each selection of a modular net picks, whatever its tasks and modules are.

    `model.clone(routing=read_wiring(model, variables))` is the same net with its wiring fixed.

    Args:
        model: a `Modular`.
        variables: its variables.
        task: if given, the result holds this task's picks alone, without the axis of tasks.

    >>> logits = {"inputs_0": np.array([[[0.0, 2, 1]]]), "outputs": np.zeros((1, 1))}
    >>> read_wiring(Modular(1, 1, (1,)), {"params": {"selection": logits}}, task=0)
    Routing(inputs=(((1, 2),),), outputs=(0,), modules=())
    """
    if not isinstance(model, Modular):
        raise InputError(
            f"only the selections of a Modular can be read, and this is a {type(model).__name__}; "
            "pass the Modular inside it with its own variables, or use Modular(module=...)"
        )
    routing: Any = model.routing or _learned_routing(model, variables)
    if task is None:
        return routing
    if task not in range(model.num_tasks):
        raise InputError(f"`task` must be from 0 to {model.num_tasks - 1}, not {task}")
    return Routing(
        inputs=tuple(layer[task] for layer in routing.inputs),
        outputs=routing.outputs[task],
        modules=tuple(layer[task] for layer in routing.modules),
    )
