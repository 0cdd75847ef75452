"""Section C.1: U_U's accuracy with only a task's most active neurons, in the runs of Fig. 2.

Published: the top 1% of the neurons give 90% of the full model's performance, and the top 5% all
of it.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import adn_jax as adn
from experiments.drawing import PUBLISHED_MARK, mean_line
from experiments.fig2_average_accuracy import PARITY_ADNS
from experiments.measures import LAYERS
from experiments.output import publish, save
from experiments.runs import Run, Runs
from experiments.verdicts import Check, Claim, publish_checks

PUBLISHED = {0.01: 0.9, 0.05: 1.0}
SHARES = (0.01, 0.02, 0.05, 0.1)
# Ways to remove the other neurons. The first is the one that the claim is judged by.
WAYS = {
    "after": "zeroed after κWTA",
    "before": "zeroed before κWTA",
    "layer_0": "zeroed in layer 0 alone",
    "recentred": "zeroed after κWTA, with a new threshold",
}


def without_inputs(variables: Any, subnets: Sequence[jax.Array]) -> Any:
    """Neurons outside `subnets` lose their weights and bias, and so enter κWTA as zeros."""
    params = dict(variables["params"])
    for layer, subnet in zip(LAYERS, subnets, strict=True):
        name = f"linear_{layer}"
        params[name] = {part: array * subnet for part, array in params[name].items()}
    return {**variables, "params": params}


def subnet_accuracy(results: adn.Results, run: Run) -> dict[str, Any]:
    """For each of `WAYS`, the mean accuracy over the tasks at each of `SHARES`."""
    model, variables = results.model(run)
    tasks, arrays = results.tasks(run), results.arrays(run)
    means = np.array([arrays[f"task/mean_activation_{layer}"][-1] for layer in LAYERS])
    logits_of = jax.jit(adn.probes.functional_subnet, static_argnums=0)
    accuracy = {way: np.zeros((tasks.num_tasks, len(SHARES))) for way in WAYS}
    for task, column in np.ndindex(tasks.num_tasks, len(SHARES)):
        batch = tasks.batch(tasks.test, task)
        inputs = tasks.model_inputs(batch.x, task)
        subnets = [adn.probes.active_subnet(mean, SHARES[column]) for mean in means[:, task]]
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
    wins_of_the_top = np.sum(win_rates * adn.probes.active_subnet(means), axis=-1)
    return {way: by_task.mean(axis=0) for way, by_task in accuracy.items()} | {
        "whole": run["average_accuracy"][-1],
        "neurons_that_win": np.sum(win_rates > 0, axis=-1).mean(axis=1),
        "wins_of_the_top": np.mean(wins_of_the_top / win_rates.sum(axis=-1), axis=1),
    }


STUDY = PARITY_ADNS["parity1"].measured("functional_subnet", subnet_accuracy, variants="u_u")
STUDIES = [STUDY]


def accuracy_kept(runs: Runs, way: str) -> np.ndarray:
    """`[seed, share]`, relative to the whole net's."""
    return np.array([np.array(run[way]) / run["whole"] for run in runs])


def a10() -> Iterator[Check]:
    kept = dict(zip(SHARES, accuracy_kept(STUDY.runs(), "after").mean(axis=0), strict=True))
    for share, least in ((0.01, 0.9), (0.05, 0.99)):
        rule = f"U_U on Parity1: the top {share:.0%} keep {least:.0%} of the accuracy"
        yield Check(rule, f"{kept[share]:.1%}", kept[share] >= least)


CLAIMS = (Claim("A10", "A task's top 1% of neurons give 90% of its accuracy, 5% all.", a10),)


def winners_table(runs: Runs) -> list[list[object]]:
    neurons = np.mean([run["neurons_that_win"] for run in runs], axis=0)
    wins = np.mean([run["wins_of_the_top"] for run in runs], axis=0)
    rows = [[layer, f"{neurons[layer]:.0f}", f"{wins[layer]:.0%}"] for layer in LAYERS]
    return [["Layer", "Neurons that win on some row of a task", "Wins of its top 20"], *rows]


def main() -> None:
    runs = STUDY.runs()
    figure, ((ax,),) = adn.report.panels(size=(4.8, 3.4))
    for way, style in adn.report.styles(WAYS).items():
        mean_line(ax, SHARES, accuracy_kept(runs, way), WAYS[way], **style)
    ax.plot(*zip(*PUBLISHED.items(), strict=True), "k", label="published", **PUBLISHED_MARK)
    ax.set(xscale="log", xlabel="neurons kept in a layer", title="Parity1, u_u")
    ax.set_ylabel("accuracy / whole net's (mean ± s.d.)")
    ax.set_xticks(SHARES, [f"{share:.0%}" for share in SHARES])
    ax.minorticks_off()
    adn.report.legend_beside(figure)
    save(figure, "functional_subnet")

    table = [["The other neurons are", *(f"Top {share:.0%}" for share in SHARES)]]
    for way, label in WAYS.items():
        table.append([label, *(f"{kept:.0%}" for kept in accuracy_kept(runs, way).mean(axis=0))])
    publish("reproduction", "functional subnet", table)
    publish("reproduction", "winners", winners_table(runs))
    publish_checks(CLAIMS)


if __name__ == "__main__":
    main()
