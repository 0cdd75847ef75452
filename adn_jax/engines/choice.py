"""Chooses a learner's engine, and says why it is not a faster one."""

import dataclasses

import jax

from adn_jax.engines.fast import Needs, Training, Trial
from adn_jax.engines.fused import FUSED
from adn_jax.engines.sparse import SPARSE
from adn_jax.engines.sparse.needs import PLAIN_LAYERS, traced_kappas
from adn_jax.errors import InputError
from adn_jax.models import ADN, MLP, Modular
from adn_jax.training.dense import DENSE
from adn_jax.training.setup import Engine, Setup

_FAST = {"sparse": SPARSE, "fused": FUSED}
ENGINES = ("auto", "dense", *_FAST)


def choose_engine(
    wanted: str, training: Training, platform: str | None = None
) -> tuple[Engine, str | None]:
    """Returns the engine and, if `auto` could not take a faster one, what that one needs."""
    if wanted not in ENGINES:
        raise InputError(f"`engine` must be one of {', '.join(ENGINES)}, not '{wanted}'")
    name = wanted
    if wanted == "auto":
        platform = platform or jax.default_backend()
        name = next((own for own, fast in _FAST.items() if fast.pays(training, platform)), "dense")
        model = training.model
        is_own = type(model) not in (ADN, MLP, Modular)
        if name == "dense" and is_own and platform != "tpu" and not traced_kappas(model):
            return DENSE, (
                f"the faster sparse engine needs {PLAIN_LAYERS}; "
                'if this is one that takes only images or tokens, ask for the engine "sparse"'
            )
    if name == "dense":
        return DENSE, None
    unmet = _unmet(_FAST[name].needs_of_learner(training))
    if unmet and wanted != "auto":
        raise _refusal(name, unmet)
    if unmet:
        return DENSE, _note(name, unmet)
    assert training.rates is not None
    return _FAST[name].make(training.rates), None


def with_engine_for_tasks(wanted: str, trial: Trial) -> Setup:
    """Falls back to the dense engine where the real tasks rule out the one that was chosen."""
    setup, name = trial.setup, trial.setup.engine.name
    unmet = _unmet(_FAST[name].needs_of_tasks(trial)) if name in _FAST else []
    if not unmet:
        return setup
    if wanted == "sparse":
        raise _refusal(wanted, unmet)
    return dataclasses.replace(setup, engine=DENSE, engine_note=_note(name, unmet))


def _unmet(needs: Needs) -> list[str]:
    return [need for need, is_met in needs.items() if not is_met]


def _refusal(name: str, unmet: list[str]) -> InputError:
    return InputError(f"the engine {name} needs {unmet[0]}; change that, or use `engine=auto`")


def _note(name: str, unmet: list[str]) -> str:
    return f"the faster {name} engine needs {', and '.join(unmet)}"
