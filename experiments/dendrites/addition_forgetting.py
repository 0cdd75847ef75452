"""Why U_U forgets Modular Addition and not Parity1. This is not in the paper.

    python -m experiments.dendrites.addition_forgetting
    adn run experiments/dendrites/addition_forgetting.py

It reads the run folders of Fig. 2, and trains those that are missing. Measuring then takes about 12
core-minutes. `adn run` trains U_U on Modular Addition, and records its weights after each task.

It tests the guess that weight decay erases the gates and the idle neurons that keep tasks apart.
If so, putting those back should bring the old tasks back; and without decay, the second task
should leave the first one's neurons alone.
"""

import textwrap
from typing import Any

import flax.traverse_util
import jax
import numpy as np
import optax
from matplotlib.axes import Axes
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import train_missing
from experiments.common.drawing import FLOOR, draw_restored, mean_line
from experiments.common.files import FIGURES
from experiments.common.measures import LAYERS, Arrays, Weights, tester, weights_after
from experiments.common.runs import Run
from experiments.common.tables import Tables, print_tables
from experiments.dendrites.fig2_average_accuracy import ADDITION, PARITY_ADNS

TASKS = 4
OLD_TASKS = range(TASKS - 1)
DATA_INPUTS = 2 * 113  # The rows of layer 0 after these meet the task vector.
OUTCOMES = {
    "task 0": "accuracy on task 0",
    "task 1": "accuracy on task 1",
    "reused": "task 0's neurons that it uses",
}
READER_OF = {0: "linear_1/kernel", 1: "head/kernel"}


def used_later(arrays: Arrays, layer: int, task: int, last: int = TASKS - 1) -> np.ndarray:
    """Marks the neurons that win at the end of any task from `task + 1` to `last`."""
    win_rates = arrays[f"task/win_rate_{layer}"]
    used = np.zeros(win_rates.shape[-1], bool)
    for later in range(task + 1, last + 1):
        used |= win_rates[later + 1, later] > 0
    return used


def first_task_s_neurons(arrays: Arrays) -> dict[str, Any]:
    """Follows task 0's neurons as `[layer, after task]`, each weighted by how often it won."""
    gate_lead, reused = np.zeros((2, len(LAYERS), TASKS))
    for layer in LAYERS:
        wins = arrays[f"task/win_rate_{layer}"][1, 0]
        for task in range(TASKS):
            own, *others = arrays[f"task/gates_{layer}"][task + 1]
            gate_lead[layer, task] = np.average(own - np.mean(others, axis=0), weights=wins)
            reused[layer, task] = np.average(used_later(arrays, layer, 0, task), weights=wins)
    return {"gate_lead": gate_lead, "reused": reused}


def with_gates(final: Weights, then: Weights) -> Weights:
    """Returns `final` with the dendrites and the task vectors' weights taken from `then`."""
    restored = final | {name: then[name] for name in then if name.startswith("dendrites")}
    kernel = final["linear_0/kernel"].copy()
    kernel[DATA_INPUTS:] = then["linear_0/kernel"][DATA_INPUTS:]
    return restored | {"linear_0/kernel": kernel}


def with_neurons(final: Weights, then: Weights, neurons: list[np.ndarray]) -> Weights:
    """Takes the weights into and out of `neurons`, which has a mask per layer, from `then`."""
    restored = dict(final)
    for layer, mask in zip(LAYERS, neurons, strict=True):
        for name in (f"linear_{layer}/kernel", f"linear_{layer}/bias"):
            restored[name] = np.where(mask, then[name], restored[name])
        name = READER_OF[layer]
        restored[name] = np.where(mask[:, None], then[name], restored[name])
    return restored


def restored_accuracy(results: adn.Results, run: Run) -> dict[str, Any]:
    arrays, accuracy = results.arrays(run), tester(results, run)
    rate, decay = (
        results.setting(run, f"train.{key}") for key in ("learning_rate", "weight_decay")
    )
    final = weights_after(arrays, TASKS - 1)
    by_case: dict[str, list[float]] = {}
    left_by_decay = []
    for task in OLD_TASKS:
        then = weights_after(arrays, task)
        idle = [~used_later(arrays, layer, task) for layer in LAYERS]
        left = (1 - rate * decay) ** sum(run["epochs"][task + 1 :])  # An epoch is one step.
        gated = with_gates(final, then)
        cases = {
            "nothing": final,
            "gates": gated,
            "gates and idle neurons": with_neurons(gated, then, idle),
            "all that decay took": {name: final[name] + (1 - left) * then[name] for name in then},
            "all but what decay took": {name: left * then[name] for name in then},
            "everything": then,
        }
        for case, weights in cases.items():
            by_case.setdefault(case, []).append(accuracy(weights)[task])
        left_by_decay.append(left)
    restored = {case: np.mean(values) for case, values in by_case.items()}
    return first_task_s_neurons(arrays) | {"restored": restored, "left": left_by_decay}


def second_task_without_decay(results: adn.Results, run: Run) -> dict[str, Any]:
    """Trains task 1 again from the end of task 0, for at most the epochs that it took."""
    arrays, tasks = results.arrays(run), results.tasks(run)
    model, variables = results.model(run)
    b1, b2 = results.setting(run, "train.betas")
    optimizer = optax.adam(results.setting(run, "train.learning_rate"), b1, b2)
    ending = {
        "max_epochs": run["epochs"][1],
        "target_accuracy": results.setting(run, "train.target_accuracy"),
    }
    learner = adn.learner(model, optimizer, batch_size=None, first_task=1, **ending)
    wins = [arrays[f"task/win_rate_{layer}"][1, 0] for layer in LAYERS]

    def outcome(accuracy: np.ndarray, win_rates: list[np.ndarray]) -> dict[str, float]:
        reused = [np.average(win_rates[layer] > 0, weights=wins[layer]) for layer in LAYERS]
        return {"task 0": accuracy[0], "task 1": accuracy[1], "reused": np.mean(reused)}

    def trained_from(weights: Weights) -> dict[str, float]:
        params = flax.traverse_util.unflatten_dict(weights, sep="/")
        state = learner.init(jax.random.key(0), tasks, {**variables, "params": params})
        while not state.task_done:
            state, _ = learner.epoch(state, tasks)
        readings = learner.probe(state, tasks, "activations")
        win_rates = [readings[f"win_rate_{layer}"][1] for layer in LAYERS]
        return outcome(learner.evaluate(state, tasks), win_rates)

    untrained, first = weights_after(arrays, -1), weights_after(arrays, 0)
    revived = with_neurons(first, untrained, [rates == 0 for rates in wins])
    recorded = [arrays[f"task/win_rate_{layer}"][2, 1] for layer in LAYERS]
    cases = {
        "as published": outcome(run["accuracy"][1], recorded),
        "no decay": trained_from(first),
        "no decay, idle neurons as initialised": trained_from(revived),
    }
    return {"second_task": cases}


SEQUENCES = {
    "Parity1": PARITY_ADNS["parity1"].measured(
        "dendrites/addition_forgetting_parity1",
        lambda results, run: first_task_s_neurons(results.arrays(run)),
        variants="u_u",
    ),
    "Modular Addition": ADDITION["u_u"].measured(
        "dendrites/addition_forgetting", restored_accuracy
    ),
}
WITHOUT_DECAY = ADDITION["u_u"].measured(
    "dendrites/addition_without_decay", second_task_without_decay
)
ARMS = [*SEQUENCES.values(), WITHOUT_DECAY]


def get_config() -> ConfigDict:
    return SEQUENCES["Modular Addition"].config()


def draw_by_task(ax: Axes, key: str) -> None:
    for sequence, style in adn.report.styles(SEQUENCES).items():
        values = np.array([run[key] for run in SEQUENCES[sequence].runs()])
        for layer, line in zip(LAYERS, ("-", "--"), strict=True):
            label = f"{sequence}, layer {layer}"
            mean_line(ax, range(TASKS), values[:, layer], label, **style | {"linestyle": line})
    ax.set(xlabel="last task trained", xticks=range(TASKS))


def second_task_outcomes() -> dict[str, dict[str, list[float]]]:
    """Returns the seeds' values, by case and then by outcome."""
    seeds = [run["second_task"] for run in WITHOUT_DECAY.runs()]
    return {
        case: {outcome: [seed[case][outcome] for seed in seeds] for outcome in OUTCOMES}
        for case in seeds[0]
    }


def draw_second_task(ax: Axes) -> None:
    cases = second_task_outcomes()
    for index, (outcome, label) in enumerate(OUTCOMES.items()):
        values = np.array([outcomes[outcome] for outcomes in cases.values()])
        places = np.arange(len(cases)) + 0.27 * (index - 1)
        mean, deviation = values.mean(axis=1), values.std(axis=1, ddof=1)
        ax.bar(places, mean, 0.25, yerr=deviation, color=str(0.3 + 0.25 * index), label=label)
    ax.set_xticks(range(len(cases)), [textwrap.fill(case, 18) for case in cases])
    ax.set(ylim=(0, 1.35), yticks=np.linspace(0, 1, 6), ylabel="accuracy or share (mean ± s.d.)")
    ax.set_xlabel("how task 1 was trained")
    ax.legend(frameon=False, fontsize=8, loc="upper left")


def tables() -> Tables:
    runs = SEQUENCES["Modular Addition"].runs()
    put_back = [["Put back as at the task's end", "Final accuracy on tasks 0–2"]]
    for case in runs[0]["restored"]:
        put_back.append([case, adn.report.plus_minus([run["restored"][case] for run in runs])])
    second_task = [["Training of task 1", *(label.capitalize() for label in OUTCOMES.values())]]
    for case, outcomes in second_task_outcomes().items():
        second_task.append([case, *map(adn.report.plus_minus, outcomes.values())])
    return {"put back": put_back, "second task": second_task}


def main() -> None:
    train_missing(ARMS)
    runs = SEQUENCES["Modular Addition"].runs()
    figure, ((gates, reused), (restored, retrained)) = adn.report.panels(2, 2, size=(5.4, 3.5))
    draw_by_task(gates, "gate_lead")
    gates.set(title="a. Gates of task 0's neurons", ylabel="own context's gate minus the others'")
    floor = gates.axhline(0, label="no preference for task 0", **FLOOR)
    gates.legend(handles=[floor], frameon=False, fontsize=8, loc="lower left")
    draw_by_task(reused, "reused")
    reused.set(title="b. Task 0's neurons in later tasks", ylabel="share that later tasks use too")
    reused.legend(frameon=False, fontsize=8, loc="center right")
    draw_restored(restored, runs)
    restored.set_title("c. Addition, with weights put back")
    draw_second_task(retrained)
    retrained.set_title("d. Addition, with task 1 trained again")
    adn.report.save_figure(figure, FIGURES / "addition_forgetting")
    print_tables(tables())


if __name__ == "__main__":
    main()
