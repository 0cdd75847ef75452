"""Which engine a run gets."""

import flax.linen as nn
import jax

from adn_jax.errors import InputError
from adn_jax.models import ADN
from adn_jax.runs.config import Settings
from adn_jax.runs.kernels import has_kernels
from adn_jax.training.dense import DENSE
from adn_jax.training.learner import Engine
from adn_jax.training.sparse import CueSizes, sparse_engine
from adn_jax.training.sparse.adam import Rates
from adn_jax.training.strategies import Strategy


def _obstacle(settings: Settings, model: nn.Module, strategy: Strategy) -> str | None:
    """What keeps a run from the sparse engine, if anything."""
    optimizer, (b1, b2) = settings["train.optimizer"], settings["train.betas"]
    undecayed_adam = optimizer == "adam" and not settings["train.weight_decay"]
    needs = {
        "an ADN with κWTA": type(model) is ADN and model.activation == "kwta",
        "train.protocol=continual": settings["train.protocol"] == "continual",
        "train.optimizer=adamw, or adam without decay": optimizer == "adamw" or undecayed_adam,
        "train.reset_optimizer=true": settings["train.reset_optimizer"],
        "train.betas with β1² < β2": b1**2 < b2,
        "train.precision=float32": settings["train.precision"] == "float32",
        "a strategy with no penalty, gate or after_step": not (
            strategy.penalty or strategy.gate or strategy.after_step
        ),
    }
    return next((need for need, met in needs.items() if not met), None)


def choose_engine(settings: Settings, model: nn.Module, strategy: Strategy) -> str:
    wanted, obstacle = settings["train.engine"], _obstacle(settings, model, strategy)
    if wanted == "sparse" and obstacle:
        raise InputError(f"train.engine=sparse needs {obstacle}; change that, or use auto")
    if wanted != "auto":
        return wanted
    return "dense" if obstacle or jax.default_backend() != "cpu" else "sparse"


def cue_sizes(settings: Settings) -> CueSizes:
    def size(kind: str) -> int | None:
        if kind == "vectors" and settings["task.vector_kind"] == "binary":
            return settings["task.vector_ones"]
        return 1 if kind == "one_hot" else None

    return CueSizes(size(settings["task.context"]), size(settings["task.task_vector"]))


def build_engine(name: str, settings: Settings) -> Engine:
    """The rates among `settings` may be traced."""
    if name == "dense":
        return DENSE
    rate, decay = settings["train.learning_rate"], settings["train.weight_decay"]
    rates = Rates(rate, decay, *settings["train.betas"])
    return sparse_engine(rates, cue_sizes(settings), has_kernels)
