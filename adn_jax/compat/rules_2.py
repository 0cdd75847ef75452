"""What runs computed in formats 1 and 2, where that has since been corrected."""

import dataclasses
from typing import Any

from adn_jax.losses import LOSSES
from adn_jax.models import ADN, MLP, Modular
from adn_jax.tasks import Tasks
from adn_jax.tasks.readers.files import Conventions
from adn_jax.training.learner import Learner
from adn_jax.training.setup import Setup


def _engine(wanted: str, model: object) -> str:
    """Makes `auto` the dense engine for every model of a user's own class."""
    return "dense" if wanted == "auto" and type(model) not in (ADN, MLP, Modular) else wanted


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
}
