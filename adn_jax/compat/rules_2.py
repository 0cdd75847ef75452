"""What runs computed in formats 1 and 2, where that has since been corrected."""

import dataclasses
from typing import Any

from adn_jax.config.builder import Settings
from adn_jax.core import Learner
from adn_jax.engines.sparse.needs import RELU_BATCH, acts_in_steps
from adn_jax.losses import LOSSES
from adn_jax.models import ADN, MLP, Modular
from adn_jax.readers.files import Conventions
from adn_jax.strategies import Strategy
from adn_jax.tasks import Tasks
from adn_jax.training.setup import Setup


def _engine(settings: Settings, model: object, strategy: Strategy) -> str:
    """Makes `auto` the dense engine wherever the sparse one has since become its choice."""
    has_relus = type(model) is MLP or (type(model) is ADN and model.activation == "relu")
    was_dense = (
        type(model) not in (ADN, MLP, Modular)
        or acts_in_steps(strategy)
        or (has_relus and (settings["train.batch_size"] or RELU_BATCH) < RELU_BATCH)
    )
    return "dense" if was_dense and settings["train.engine"] == "auto" else settings["train.engine"]


# Each of our likelihoods is mapped to the loss that averages where it adds up.
_AVERAGED = {
    loss.negative_log_likelihood: loss.value for name, loss in LOSSES.items() if name != "hinge"
}


def _learner(learner: Learner) -> Learner:
    """Averages a row's log-likelihood, which EWC takes its Fisher from, over the outputs."""

    def setup(tasks: Tasks) -> Setup:
        current = learner.setup(tasks)
        summed = current.loss.negative_log_likelihood
        averaged = next((mean for own, mean in _AVERAGED.items() if own is summed), summed)
        loss = current.loss._replace(negative_log_likelihood=averaged)
        return dataclasses.replace(current, loss=loss)

    return dataclasses.replace(learner, setup=setup)


RULES: dict[str, Any] = {
    "rules.engine": _engine,
    "rules.goes_on_with_whole_net": False,
    "rules.flat_units": True,
    "rules.xdg_silences": "weights",
    "rules.protect_counts_winners": False,
    "rules.protect_freezes_statistics": False,
    "rules.conventions": Conventions(frame_headers=False, missing_labels=False, dont_cares=False),
    "rules.splits_by_class": False,
    "rules.shuffles_rows": False,
    "rules.head_classes": False,
    "rules.learner": _learner,
    "rules.probes_own_start": False,
    "rules.one_start_keeps": "validation",
}
