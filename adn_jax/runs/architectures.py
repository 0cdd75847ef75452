"""From a run's settings to its model, and from a model to JSON and back."""

import dataclasses
from typing import Any

import flax.linen as nn

from adn_jax.errors import InputError
from adn_jax.layers import num_winners
from adn_jax.models import ADN, MLP, Modular, Routing
from adn_jax.runs.config import Settings
from adn_jax.runs.settings import ADN_VARIANTS, MODULAR_VARIANTS
from adn_jax.tasks import Tasks
from adn_jax.tasks.boolean import BooleanFunction
from adn_jax.tasks.wiring import Sizes, fitting_sizes, true_routing

_CLASSES: dict[str, Any] = {"ADN": ADN, "MLP": MLP, "Modular": Modular}


def build_model(
    settings: Settings,
    variant: str,
    tasks: Tasks,
    functions: list[BooleanFunction] | None,
    own_models: dict[str, Any],
) -> nn.Module:
    model = {key.removeprefix("model."): value for key, value in settings.items()}
    if variant in own_models:
        own: Any = own_models[variant]
        built = (
            own(tasks.model_outputs) if callable(own) and not isinstance(own, nn.Module) else own
        )
        if not isinstance(built, nn.Module):
            raise InputError(
                f"models['{variant}'] must be a Flax module, or make one from a number of outputs"
            )
        return built
    if variant in MODULAR_VARIANTS:
        return _modular(model, variant == "shared", tasks, functions)
    if variant not in ADN_VARIANTS:
        return MLP(tasks.model_outputs, model["hidden"], model["pruning"])
    if model["activation"] == "kwta":
        num_winners(model["kappa"], min(model["hidden"]))
    names = ("hidden", "kappa", "weight_sparsity", "dendrite_sparsity", "context_density")
    fields = {name: model[name] for name in (*names, "activation", "frozen_dendrites")}
    segments = tasks.num_tasks if model["segments"] is None else model["segments"]
    return ADN(tasks.model_outputs, segments=segments, **fields)


def _modular(
    model: dict[str, Any], shared: bool, tasks: Tasks, functions: list[BooleanFunction] | None
) -> Modular:
    outputs = tasks.model_outputs
    slots = (4 * outputs, 2 * outputs)
    unknown = Sizes(tuple(width * tasks.num_tasks for width in slots), slots, 3, 2)
    fit = fitting_sizes(functions) if functions and not tasks.head_per_task else unknown
    sizes = Sizes(*(model[name] or value for name, value in fit._asdict().items()))
    layers, routing = sizes.slots if shared else sizes.modules, None
    if model["true_routing"]:
        graphs = [function.graph for function in functions or () if function.graph]
        if len(graphs) < tasks.num_tasks or sizes != fit or fit is unknown:
            raise InputError(
                "model.true_routing needs a graph for every task (not a table), a shared head, "
                "and the net's sizes left at none"
            )
        routing = true_routing(graphs, sizes, shared)
    all_layers = model["outputs_from_all_layers"] and not routing
    narrowest = min((tasks.x.shape[1], *layers[:-1]))
    if narrowest < sizes.module_inputs or (sum(layers) if all_layers else layers[-1]) < outputs:
        raise InputError(
            f"model.{'slots' if shared else 'modules'}={','.join(map(str, layers))} on "
            f"{tasks.x.shape[1]} inputs is too narrow: each module picks {sizes.module_inputs} "
            f"inputs, and the net {outputs} outputs; widen it"
        )
    return Modular(
        outputs,
        tasks.num_tasks,
        layers,
        pool=sizes.pool if shared else None,
        module_inputs=sizes.module_inputs,
        module_hidden=model["module_hidden"],
        gumbel_noise=model["gumbel_noise"],
        outputs_from_all_layers=all_layers,
        routing=routing,
    )


def with_temperature(model: nn.Module, temperature: Any) -> nn.Module:
    """The temperature is set last, so that it can be traced."""
    return model.clone(temperature=temperature) if type(model) is Modular else model


def model_to_json(model: nn.Module) -> dict[str, Any] | None:
    """None for a user's own class, whose code a run folder does not store."""
    if type(model) not in _CLASSES.values():
        return None
    names = [f.name for f in dataclasses.fields(model) if f.name not in ("parent", "name")]
    return {"class": type(model).__name__, **{name: getattr(model, name) for name in names}}


def model_from_json(stored: dict[str, Any]) -> nn.Module:
    def tuples(value: Any) -> Any:
        return tuple(map(tuples, value)) if isinstance(value, list) else value

    fields = {name: tuples(value) for name, value in stored.items() if name != "class"}
    if fields.get("routing"):
        fields["routing"] = Routing(*fields["routing"])
    return _CLASSES[stored["class"]](**fields)
