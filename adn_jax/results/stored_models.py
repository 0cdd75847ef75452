"""Writes our models as JSON, so that a run's file is enough to apply its model."""

import dataclasses
from typing import Any

import flax.linen as nn

from adn_jax.models import ADN, MLP, Modular, Routing
from adn_jax.models.calling import is_stock

_CLASSES: dict[str, Any] = {"ADN": ADN, "MLP": MLP, "Modular": Modular}
# A stock model has the defaults in these fields, but for `is_boolean`, which is stored if false.
_LEFT_OUT = ("parent", "name", "trunk", "frozen_trunk", "module", "is_boolean")


def model_to_json(model: Any) -> dict[str, Any] | None:
    """Returns None for a user's own model, whose code a run folder does not store."""
    if not is_stock(model):
        return None
    names = [f.name for f in dataclasses.fields(model) if f.name not in _LEFT_OUT]
    if isinstance(model, Modular) and not model.is_boolean:
        names.append("is_boolean")
    return {"class": type(model).__name__, **{name: getattr(model, name) for name in names}}


def model_from_json(stored: dict[str, Any]) -> nn.Module:
    def tuples(value: Any) -> Any:
        return tuple(map(tuples, value)) if isinstance(value, list) else value

    fields = {name: tuples(value) for name, value in stored.items() if name != "class"}
    if fields.get("routing"):
        fields["routing"] = Routing(*fields["routing"])
    return _CLASSES[stored["class"]](**fields)
