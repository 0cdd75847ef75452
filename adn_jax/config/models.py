"""The variants that a config can name: a model, and the kinds of cue that it gets."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn

from adn_jax.config import format_1
from adn_jax.config.settings import Settings, Unavailable
from adn_jax.errors import InputError, explained
from adn_jax.layers import num_winners
from adn_jax.models import ADN, MLP, Modular
from adn_jax.models.adn import per_layer
from adn_jax.models.calling import is_nnx_module, parameters_of, takes_rngs
from adn_jax.tasks import Tasks
from adn_jax.tasks.boolean import BooleanFunction
from adn_jax.tasks.wiring import Sizes, fitting_sizes, true_routing

Functions = Sequence[BooleanFunction] | None
DEFAULT_TEMPERATURE = 2.0


class Variant(NamedTuple):
    """A cue is None, `one_hot`, a letter (`u` or `c`), or `baseline` for the config's letter."""

    build: Callable[[Settings, Tasks, Functions], object]
    context: str | None
    task_vector: str | None


def _mlp(settings: Settings, tasks: Tasks, functions: Functions) -> MLP:
    return MLP(tasks.model_outputs, settings["model.hidden"], settings["model.pruning"])


def _adn(settings: Settings, tasks: Tasks, functions: Functions) -> ADN:
    hidden, activation = settings["model.hidden"], settings["model.activation"]
    segments = settings["model.segments"]
    unused = []
    if activation == "kwta":
        for kappa, width in zip(
            per_layer(settings["model.kappa"], len(hidden)), hidden, strict=True
        ):
            num_winners(kappa, width)
    else:
        unused += ["kappa", "boost"]
    of_dendrites = ["dendrite_sparsity", "context_density", "frozen_dendrites", "gating"]
    if segments == 0:
        unused += of_dendrites
    fields = {
        name: settings.peek(f"model.{name}") if name in unused else settings[f"model.{name}"]
        for name in ("kappa", "boost", "weight_sparsity", "masks", *of_dendrites)
    }
    segments = tasks.num_tasks if segments is None else segments
    return ADN(tasks.model_outputs, hidden, segments=segments, activation=activation, **fields)


def _modular(settings: Settings, tasks: Tasks, functions: Functions, shared: bool) -> Modular:
    outputs = tasks.model_outputs
    known = bool(functions) and not tasks.head_per_task
    if functions and known:
        fit = fitting_sizes(functions, with_room=not settings.format_1)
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
    selects = settings.peek if routing else settings.__getitem__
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
        temperature=selects("model.temperature"),
        gumbel_noise=selects("model.gumbel_noise"),
        outputs_from_all_layers=all_layers,
        routing=routing,
        frozen_modules=settings["model.frozen_modules"],
    )


VARIANTS = {
    "mlp": Variant(_mlp, None, "baseline"),
    "u_u": Variant(_adn, "u", "u"),
    "u_c": Variant(_adn, "u", "c"),
    "c_u": Variant(_adn, "c", "u"),
    "c_c": Variant(_adn, "c", "c"),
    "dense": Variant(_mlp, None, "one_hot"),
    "modular": Variant(lambda *given: _modular(*given, shared=False), "one_hot", None),
    "shared": Variant(lambda *given: _modular(*given, shared=True), "one_hot", None),
}


def own_variant(name: str, model: object) -> Variant:
    """An entry of `config.models`. Keys `models.NAME.FIELD` set its fields or arguments."""
    prefix = f"models.{name}."

    def build(settings: Settings, tasks: Tasks, functions: Functions) -> object:
        if isinstance(model, Unavailable):
            raise model.error()
        keys = [key for key in settings.swept if key.startswith(prefix)]
        fields = {key.removeprefix(prefix): settings[key] for key in keys}
        fix = "it must be a model, or make one from the number of outputs and any swept fields"
        with explained(f"models['{name}']", fix):
            built = _made(model, tasks.model_outputs, fields)
        if type(built) is Modular and _sets_temperature(settings):
            built = built.clone(temperature=settings["model.temperature"])
        is_ours = type(built) in (ADN, MLP, Modular)
        if settings.format_1 and isinstance(built, nn.Module) and not is_ours:
            return format_1.model(built)
        return built

    return Variant(build, "baseline", "baseline")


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
    """Unlike a lambda, two of these compare equal, and so share a compilation."""

    make: Callable[..., object]
    outputs: int
    fields: tuple[tuple[str, object], ...]

    def __call__(self, rngs: object) -> object:
        takes_outputs = parameters_of(self.make)[0] != "rngs"
        leading = [self.outputs] if takes_outputs else []
        return self.make(*leading, rngs=rngs, **dict(self.fields))


def _sets_temperature(settings: Settings) -> bool:
    changed = settings.peek("model.temperature") != DEFAULT_TEMPERATURE
    return changed or "model.temperature" in settings.swept or settings.format_1
