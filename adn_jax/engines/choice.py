"""Chooses a learner's engine on its tasks, and says why it is not a faster one."""

import jax

from adn_jax.engines import kernels
from adn_jax.engines.fast import Trial
from adn_jax.engines.fused import FUSED
from adn_jax.engines.sparse import SPARSE
from adn_jax.errors import InputError
from adn_jax.training.dense import DENSE
from adn_jax.training.setup import Engine

_FAST = {"sparse": SPARSE, "fused": FUSED}
ENGINES = ("auto", "dense", *_FAST)


def choose_engine(wanted: str, trial: Trial, platform: str | None = None) -> Engine:
    """Returns the engine that will run. One that is wanted by name, and cannot, is refused."""
    name = wanted
    if wanted == "auto":
        platform = platform or jax.default_backend()
        name = next((own for own, fast in _FAST.items() if fast.pays(trial, platform)), "dense")
    if name == "dense":
        return DENSE
    for needs in _FAST[name].needs(trial):
        if unmet := [need for need, is_met in needs.items() if not is_met]:
            if wanted == "auto":
                return DENSE._replace(note=f"the faster {name} engine needs {', and '.join(unmet)}")
            raise InputError(
                f"the engine {name} needs {unmet[0]}; change that, or use `engine=auto`"
            )
    assert trial.rates is not None
    for library in (name, "draws"):  # Another core can build these while the model is traced.
        kernels.load_soon(library)
    return _FAST[name].make(trial.rates)
