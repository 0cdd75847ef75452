"""The strategies that a config can name."""

from collections.abc import Callable, Sequence

from adn_jax import strategies
from adn_jax.config.settings import Settings, as_arguments
from adn_jax.strategies import Strategy


def _protect(
    kappa: float | Sequence[float], activation: str, neurons: int | None, candidates: int | None
) -> Strategy:
    # A net with κWTA has its own number of winners, which may not be that of `model.kappa`.
    return strategies.protect(
        kappa if activation == "relu" else None, neurons, candidates=candidates
    )


STRATEGIES: dict[str, Callable[..., Strategy]] = {
    "none": Strategy,
    "si": strategies.si,
    "ewc": strategies.ewc,
    "replay": strategies.replay,
    "reservoir": strategies.reservoir,
    "derpp": strategies.derpp,
    "agem": strategies.agem,
    "lwf": strategies.lwf,
    "lda": strategies.lda,
    "xdg": strategies.xdg,
    "joint": strategies.joint,
    "protect": _protect,
}


def named_strategy(name: str, settings: Settings) -> Strategy:
    """Builds a strategy from its keys. The last word of a key names the argument."""
    arguments = {key.rpartition("_")[2]: value for key, value in as_arguments(settings).items()}
    return STRATEGIES[name](**arguments)
