"""The variants that a config can name. Each is a model, and the kinds of cue that it gets."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import flax.linen as nn

from adn_jax.config.builder import Builder, Settings
from adn_jax.errors import InputError, explained
from adn_jax.layers import num_winners
from adn_jax.models import ADN, MLP, Modular
from adn_jax.models.adn import per_layer
from adn_jax.models.calling import is_nnx_module, parameters_of, takes_rngs
from adn_jax.tasks import Tasks
from adn_jax.tasks.boolean import BooleanFunction
from adn_jax.tasks.wiring import Sizes, fitting_sizes, true_routing

Functions = Sequence[BooleanFunction] | None  # Those of Boolean tasks, in training order.
DEFAULT_TEMPERATURE = 2.0
_OF_WINNERS = ("model.kappa", "model.boost")
_OF_DENDRITES = (
    "model.dendrite_sparsity",
    "model.context_density",
    "model.frozen_dendrites",
    "model.gating",
)
_ADN_FIELDS = (
    *_OF_WINNERS,
    *_OF_DENDRITES,
    "model.activation",
    "model.weight_sparsity",
    "model.masks",
)
_OF_SELECTIONS = (
    "model.temperature",
    "model.gumbel_noise",
    "model.annealing_steps",
    "model.outputs_from_all_layers",
)


class Variant(NamedTuple):
    """A model's builder, which gets the tasks and their Boolean functions, and its cues.

    A cue is None, `one_hot`, a letter (`u` or `c`), or `baseline` for the config's letter.
    """

    model: Builder[object]
    context: str | None
    task_vector: str | None


def _mlp(settings: Settings, tasks: Tasks, functions: Functions) -> MLP:
    return MLP(tasks.model_outputs, settings["model.hidden"], settings["model.pruning"])


def _adn(settings: Settings, tasks: Tasks, functions: Functions) -> ADN:
    hidden, segments = settings["model.hidden"], settings["model.segments"]
    if settings["model.activation"] == "kwta":
        kappas = per_layer(settings["model.kappa"], len(hidden))
        for kappa, width in zip(kappas, hidden, strict=True):
            num_winners(kappa, width)
    fields = {key.removeprefix("model."): settings[key] for key in _ADN_FIELDS}
    segments = tasks.num_tasks if segments is None else segments
    return ADN(tasks.model_outputs, hidden, segments=segments, **fields)


def _unused_by_adn(settings: Settings, *_: object) -> Iterator[str]:
    if settings["model.activation"] != "kwta":
        yield from _OF_WINNERS
    if settings["model.segments"] == 0:
        yield from _OF_DENDRITES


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
        if len(graphs) < tasks.num_tasks or sizes != fit or not known:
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
        tasks.num_tasks,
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


def _modular_builder(shared: bool) -> Builder[object]:
    return Builder(
        functools.partial(_modular, shared=shared),
        static=(
            *(("model.slots", "model.pool") if shared else ("model.modules",)),
            "model.module_inputs",
            "model.module_hidden",
            "model.true_routing",
            "model.gumbel_noise",
            "model.annealing_steps",
            "model.outputs_from_all_layers",
            "model.frozen_modules",
        ),
        traced=("model.temperature",),
        ignores=lambda settings, *_: _OF_SELECTIONS if settings["model.true_routing"] else (),
    )


_MLP = Builder(_mlp, static=("model.hidden", "model.pruning"))
_ADN = Builder(
    _adn, static=("model.hidden", "model.segments", *_ADN_FIELDS), ignores=_unused_by_adn
)
VARIANTS = {
    "mlp": Variant(_MLP, None, "baseline"),
    "u_u": Variant(_ADN, "u", "u"),
    "u_c": Variant(_ADN, "u", "c"),
    "c_u": Variant(_ADN, "c", "u"),
    "c_c": Variant(_ADN, "c", "c"),
    "dense": Variant(_MLP, None, "one_hot"),
    "modular": Variant(_modular_builder(shared=False), "one_hot", None),
    "shared": Variant(_modular_builder(shared=True), "one_hot", None),
}


def own_variant(name: str, model: object, settings: Settings, swept: Sequence[str]) -> Variant:
    """Returns the variant of an entry of `config.models`.

    The `swept` keys of the form `models.NAME.FIELD` set the model's fields or arguments.
    """
    prefix = f"models.{name}."
    field_keys = [key for key in swept if key.startswith(prefix)]
    sets_temperature = (
        settings["model.temperature"] != DEFAULT_TEMPERATURE or "model.temperature" in swept
    )

    def build(settings: Settings, tasks: Tasks, functions: Functions) -> object:
        fields = {key.removeprefix(prefix): settings[key] for key in field_keys}
        fix = "it must be a model, or make one from the number of outputs and any swept fields"
        with explained(f"models['{name}']", fix):
            built = _made(model, tasks.model_outputs, fields)
        if type(built) is Modular and sets_temperature:
            built = built.clone(temperature=settings["model.temperature"])
        return built

    builder = Builder(
        build,
        static=tuple(field_keys),
        traced=("model.temperature",) if sets_temperature else (),
        ignores=lambda _, built: () if type(built) is Modular else ("model.temperature",),
    )
    return Variant(builder, "baseline", "baseline")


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
