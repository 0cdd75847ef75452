"""The variants that a config can name. Each is a model, and the kinds of cue that it gets."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn

from adn_jax.config.schema import SETTINGS
from adn_jax.config.settings import Settings, as_arguments
from adn_jax.errors import InputError, explained
from adn_jax.layers import num_winners
from adn_jax.models import ADN, MLP, Modular
from adn_jax.models.calling import is_nnx_module, parameters_of, takes_rngs
from adn_jax.tasks import Tasks
from adn_jax.tasks.boolean import BooleanFunction
from adn_jax.tasks.wiring import Sizes, fitting_sizes, true_routing

Functions = Sequence[BooleanFunction] | None  # Those of Boolean tasks, in training order.


class Variant(NamedTuple):
    """A model and its cues.

    Attributes:
        parts: the owners of the model's keys.
        build: makes it from those keys, the tasks and their Boolean functions.
        context, task_vector: each is None, `one_hot`, a letter (`u` or `c`), or `baseline` for the
            config's letter.
    """

    parts: tuple[str, ...]
    build: Callable[[Settings, Tasks, Functions], object]
    context: str | None
    task_vector: str | None


def _mlp(settings: Settings, tasks: Tasks, functions: Functions) -> MLP:
    return MLP(tasks.model_outputs, **as_arguments(settings))


def _linear(settings: Settings, tasks: Tasks, functions: Functions) -> MLP:
    return MLP(tasks.model_outputs, hidden=())


def _adn(settings: Settings, tasks: Tasks, functions: Functions) -> ADN:
    model = ADN(tasks.model_outputs, **as_arguments(settings))
    if model.activation == "kwta":
        for kappa, width in zip(model.kappas(), model.hidden, strict=True):
            num_winners(kappa, width)
    return model.clone(segments=tasks.num_tasks) if model.segments is None else model


def _modular(settings: Settings, tasks: Tasks, functions: Functions, shared: bool) -> Modular:
    outputs = tasks.model_outputs
    known = bool(functions) and not tasks.head_per_task
    if functions and known:
        fit = fitting_sizes(functions)
    else:
        slots = (4 * outputs, 2 * outputs)
        fit = Sizes(tuple(width * tasks.num_tasks for width in slots), slots, 3, 2)
    widths = "slots" if shared else "modules"
    names = (widths, "module_inputs", "pool") if shared else (widths, "module_inputs")
    sizes = fit._replace(**{name: size for name in names if (size := settings[f"model.{name}"])})
    layers = getattr(sizes, widths)
    routing = None
    if settings["model.true_routing"]:
        graphs = [function.graph for function in functions or () if function.graph]
        if len(graphs) < tasks.num_cues or sizes != fit or not known:
            raise InputError(
                "model.true_routing needs a graph for every task (not a table), a shared head, "
                "and the net's sizes left at none"
            )
        routing = true_routing(graphs, sizes, shared)
    all_layers = not routing and settings["model.outputs_from_all_layers"]
    narrowest = min((tasks.x.shape[1], *layers[:-1]))
    candidates = sum(layers) if all_layers else layers[-1]
    if narrowest < sizes.module_inputs or candidates < outputs:
        raise InputError(
            f"model.{widths}={','.join(map(str, layers))} on {tasks.x.shape[1]} inputs is too "
            f"narrow: each module picks {sizes.module_inputs} inputs, and the net {outputs} "
            "outputs; widen it"
        )
    return Modular(
        outputs,
        tasks.num_cues,
        layers,
        pool=sizes.pool if shared else None,
        module_inputs=sizes.module_inputs,
        module_hidden=settings["model.module_hidden"],
        temperature=settings["model.temperature"],
        gumbel_noise=settings["model.gumbel_noise"],
        outputs_from_all_layers=all_layers,
        routing=routing,
        frozen_modules=settings["model.frozen_modules"],
        annealing_steps=settings["model.annealing_steps"],
    )


VARIANTS = {
    "mlp": Variant(("mlp",), _mlp, None, "baseline"),
    "u_u": Variant(("adn",), _adn, "u", "u"),
    "u_c": Variant(("adn",), _adn, "u", "c"),
    "c_u": Variant(("adn",), _adn, "c", "u"),
    "c_c": Variant(("adn",), _adn, "c", "c"),
    "dense": Variant(("mlp",), _mlp, None, "one_hot"),
    "linear": Variant((), _linear, None, None),
    "modular": Variant(("modular",), functools.partial(_modular, shared=False), "one_hot", None),
    "shared": Variant(("shared",), functools.partial(_modular, shared=True), "one_hot", None),
}


def own_variant(name: str, model: object, settings: Settings, swept: Sequence[str]) -> Variant:
    """Returns the variant of an entry of `config.models`.

    The `swept` keys of the form `models.NAME.FIELD` set the model's fields or arguments.
    """
    prefix = f"models.{name}."
    fields = {key.removeprefix(prefix): settings[key] for key in swept if key.startswith(prefix)}
    # A user's modular net keeps its temperature, unless the config names another.
    key = "model.temperature"
    sets_temperature = key in swept or settings[key] != SETTINGS[key].default

    def build(settings: Settings, tasks: Tasks, functions: Functions) -> object:
        fix = "it must be a model, or make one from the number of outputs and any swept fields"
        with explained(f"models['{name}']", fix):
            built = _made(model, tasks.model_outputs, fields)
        return built.clone(**as_arguments(settings)) if type(built) is Modular else built

    parts = ("own_model", "own_temperature") if sets_temperature else ("own_model",)
    return Variant(parts, build, "baseline", "baseline")


def _made(model: Any, outputs: int, fields: dict[str, object]) -> object:
    if isinstance(model, nn.Module):
        return model.clone(**fields) if fields else model  # pyright: ignore[reportArgumentType]
    if is_nnx_module(model) or not callable(model):
        if fields:
            raise TypeError(f"a finished model has no field '{next(iter(fields))}' to set")
        return model
    if takes_rngs(model):
        return _WithRngs(model, outputs, tuple(sorted(fields.items())))
    return model(outputs, **fields)


class _WithRngs(NamedTuple):
    """A function from `rngs` to an NNX module. Unlike lambdas, two of these can compare equal."""

    make: Callable[..., object]
    outputs: int
    fields: tuple[tuple[str, object], ...]

    def __call__(self, rngs: object) -> object:
        takes_outputs = parameters_of(self.make)[0] != "rngs"
        leading = [self.outputs] if takes_outputs else []
        return self.make(*leading, rngs=rngs, **dict(self.fields))
