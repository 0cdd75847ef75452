"""Section C.1: U_U's accuracy with only a task's most active neurons, in the runs of Fig. 2.

    python -m experiments.dendrites.functional_subnet
    adn run experiments/dendrites/functional_subnet.py

It reads the run folders of Fig. 2, and trains those that are missing. Measuring then takes about 83
core-seconds. `adn run` trains U_U on Parity1, and records its activations.

Published: the top 1% of the neurons give 90% of the full model's performance, and the top 5% all
of it.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import train_missing
from experiments.common.drawing import FLOOR, PUBLISHED_MARK, mean_line
from experiments.common.files import FIGURES
from experiments.common.measures import LAYERS
from experiments.common.runs import Run, Runs
from experiments.common.tables import Tables, print_tables
from experiments.common.verdicts import Check, Claim, check_tables
from experiments.dendrites.fig2_average_accuracy import PARITY_ADNS

PUBLISHED = {0.01: 0.9, 0.05: 1.0}
FRACTIONS = (0.01, 0.02, 0.05, 0.1)
# These are the ways to remove the other neurons. The claim is judged by the first.
WAYS = {
    "after": "zeroed after κWTA",
    "before": "zeroed before κWTA",
    "layer_0": "zeroed in layer 0 alone",
    "recentred": "zeroed after κWTA, with a new threshold",
}


def without_inputs(variables: Any, subnets: Sequence[jax.Array]) -> Any:
    """Zeroes the weights and biases of the neurons outside `subnets`, before κWTA sees them."""
    params = dict(variables["params"])
    for layer, subnet in zip(LAYERS, subnets, strict=True):
        name = f"linear_{layer}"
        params[name] = {part: array * subnet for part, array in params[name].items()}
    return {**variables, "params": params}


def subnet_accuracy(results: adn.Results, run: Run) -> dict[str, Any]:
    """Measures the mean accuracy over the tasks, for each of `WAYS` and each of `FRACTIONS`."""
    model, variables = results.model(run)
    tasks, arrays = results.tasks(run), results.arrays(run)
    means = np.array([arrays[f"task/mean_activation_{layer}"][-1] for layer in LAYERS])
    logits_of = jax.jit(adn.probes.functional_subnet, static_argnums=0)
    accuracy = {way: np.zeros((tasks.num_tasks, len(FRACTIONS))) for way in WAYS}
    for task, column in np.ndindex(tasks.num_tasks, len(FRACTIONS)):
        batch = tasks.batch(tasks.test, task)
        inputs = tasks.model_inputs(batch.x, task)
        subnets = [adn.probes.active_subnet(mean, FRACTIONS[column]) for mean in means[:, task]]
        whole = [jnp.ones_like(subnet) for subnet in subnets]
        after = logits_of(model, variables, subnets, *inputs)
        logits = {
            "after": after,
            "before": logits_of(model, without_inputs(variables, subnets), whole, *inputs),
            "layer_0": logits_of(model, variables, [subnets[0], whole[1]], *inputs),
            "recentred": after - jnp.median(after),  # Half of a parity's labels are positive.
        }
        for way in WAYS:
            accuracy[way][task, column] = jnp.mean((logits[way] > 0) == (batch.labels > 0))

    win_rates = np.array([arrays[f"task/win_rate_{layer}"][-1] for layer in LAYERS])
    wins_of_the_top = np.sum(win_rates * adn.probes.active_subnet(means, FRACTIONS[0]), axis=-1)
    return {way: by_task.mean(axis=0) for way, by_task in accuracy.items()} | {
        "whole": run["average_accuracy"][-1],
        "neurons_that_win": np.sum(win_rates > 0, axis=-1).mean(axis=1),
        "wins_of_the_top": np.mean(wins_of_the_top / win_rates.sum(axis=-1), axis=1),
    }


ARM = PARITY_ADNS["parity1"].measured(
    "dendrites/functional_subnet", subnet_accuracy, variants="u_u"
)
ARMS = [ARM]


def get_config() -> ConfigDict:
    return ARM.config()


def accuracy_kept(runs: Runs, way: str) -> np.ndarray:
    """Returns the accuracy relative to the whole net's, as `[seed, fraction]`."""
    return np.array([np.array(run[way]) / run["whole"] for run in runs])


def subnet_checks(runs: Runs) -> Iterator[Check]:
    kept = dict(zip(FRACTIONS, accuracy_kept(runs, "after").mean(axis=0), strict=True))
    for fraction, least in ((0.01, 0.9), (0.05, 0.99)):
        rule = f"U_U on Parity1: the top {fraction:.0%} keep {least:.0%} of the accuracy"
        yield Check(rule, f"{kept[fraction]:.1%}", kept[fraction] >= least)


def a10() -> Iterator[Check]:
    return subnet_checks(ARM.runs())


CLAIMS = (Claim("A10", "A task's top 1% of neurons give 90% of its accuracy, 5% all.", a10),)


def winners_table(runs: Runs) -> list[list[object]]:
    neurons = np.mean([run["neurons_that_win"] for run in runs], axis=0)
    wins = np.mean([run["wins_of_the_top"] for run in runs], axis=0)
    rows = [[layer, f"{neurons[layer]:.0f}", f"{wins[layer]:.0%}"] for layer in LAYERS]
    top = adn.layers.num_winners(FRACTIONS[0], get_config().model.hidden[0])
    return [["Layer", "Neurons that win on some row of a task", f"Wins of its top {top}"], *rows]


def tables() -> Tables:
    runs = ARM.runs()
    table = [["The other neurons are", *(f"Top {fraction:.0%}" for fraction in FRACTIONS)]]
    for way, label in WAYS.items():
        table.append([label, *(f"{kept:.0%}" for kept in accuracy_kept(runs, way).mean(axis=0))])
    return {"functional subnet": table, "winners": winners_table(runs)} | check_tables(CLAIMS)


def main() -> None:
    train_missing(ARMS)
    runs = ARM.runs()
    figure, ((ax,),) = adn.report.panels(size=(4.8, 3.4))
    for way, style in adn.report.styles(WAYS).items():
        mean_line(ax, FRACTIONS, accuracy_kept(runs, way), WAYS[way], **style)
    ax.plot(*zip(*PUBLISHED.items(), strict=True), "k", label="published", **PUBLISHED_MARK)
    ax.axhline(0.5, label="about what guessing gives", **FLOOR)
    ax.set(xscale="log", xlabel="share of a layer's neurons kept", title="U_U on Parity1")
    ax.set_ylabel("share of the accuracy kept (mean ± s.d.)")
    ax.set_xticks(FRACTIONS, [f"{fraction:.0%}" for fraction in FRACTIONS])
    ax.minorticks_off()
    adn.report.legend_beside(figure)
    adn.report.save_figure(figure, FIGURES / "functional_subnet")
    print_tables(tables())


if __name__ == "__main__":
    main()
