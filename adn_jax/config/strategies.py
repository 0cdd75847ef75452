"""The strategies that a config can name."""

from adn_jax import strategies
from adn_jax.config.builder import Builder, Settings
from adn_jax.strategies import Strategy


def _protect(settings: Settings) -> Strategy:
    kappa = settings["model.kappa"] if _protect_needs_kappa(settings) else None
    neurons, candidates = settings["train.protect_neurons"], settings["train.protect_candidates"]
    return strategies.protect(kappa, neurons, candidates=candidates)


def _protect_needs_kappa(settings: Settings) -> bool:
    """A net with κWTA has its own number of winners, which may not be that of `model.kappa`."""
    return settings["model.activation"] == "relu"


def _unused_by_protect(settings: Settings, *_: object) -> list[str]:
    return ["model.activation"] + ([] if _protect_needs_kappa(settings) else ["model.kappa"])


STRATEGIES: dict[str, Builder[Strategy]] = {
    "none": Builder(lambda s: Strategy()),
    "si": Builder(
        lambda s: strategies.si(s["train.si_strength"], s["train.si_damping"]),
        traced=("train.si_strength", "train.si_damping"),
    ),
    "ewc": Builder(
        lambda s: strategies.ewc(s["train.ewc_strength"], s["train.ewc_rows"]),
        static=("train.ewc_rows",),
        traced=("train.ewc_strength",),
    ),
    "replay": Builder(
        lambda s: strategies.replay(s["train.replay_capacity"]),
        static=("train.replay_capacity",),
    ),
    "reservoir": Builder(
        lambda s: strategies.reservoir(s["train.replay_capacity"]),
        static=("train.replay_capacity",),
    ),
    "derpp": Builder(
        lambda s: strategies.derpp(
            s["train.replay_capacity"], s["train.derpp_alpha"], s["train.derpp_beta"]
        ),
        static=("train.replay_capacity",),
        traced=("train.derpp_alpha", "train.derpp_beta"),
    ),
    "agem": Builder(
        lambda s: strategies.agem(s["train.replay_capacity"], s["train.agem_rows"]),
        static=("train.replay_capacity", "train.agem_rows"),
    ),
    "lwf": Builder(
        lambda s: strategies.lwf(s["train.lwf_strength"], s["train.lwf_temperature"]),
        traced=("train.lwf_strength", "train.lwf_temperature"),
    ),
    "xdg": Builder(
        lambda s: strategies.xdg(s["train.xdg_fraction"]),
        traced=("train.xdg_fraction",),
    ),
    "joint": Builder(lambda s: strategies.joint()),
    "protect": Builder(
        _protect,
        static=(
            "model.kappa",
            "model.activation",
            "train.protect_neurons",
            "train.protect_candidates",
        ),
        ignores=_unused_by_protect,
    ),
}


def strategy_builders(settings: Settings) -> list[Builder[Strategy]]:
    """Returns a builder for each member of `train.strategy`."""

    def builder(member: str | Strategy) -> Builder[Strategy]:
        if isinstance(member, str):
            return STRATEGIES[member]
        return Builder(lambda _: member)

    return list(map(builder, settings["train.strategy"]))
