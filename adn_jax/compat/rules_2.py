"""What runs computed in formats 1 and 2, where that has since been corrected."""

from typing import Any

from adn_jax.models import ADN, MLP, Modular
from adn_jax.tasks.readers.files import Conventions


def _engine(wanted: str, model: object) -> str:
    """Makes `auto` the dense engine for every model of a user's own class."""
    return "dense" if wanted == "auto" and type(model) not in (ADN, MLP, Modular) else wanted


RULES: dict[str, Any] = {
    "rules.engine": _engine,
    "rules.goes_on_with_whole_net": False,
    "rules.flat_units": True,
    "rules.xdg_silences": "weights",
    "rules.protect_counts_winners": False,
    "rules.protect_freezes_statistics": False,
    "rules.conventions": Conventions(frame_headers=False, missing_labels=False, dont_cares=False),
    "rules.splits_by_class": False,
}
