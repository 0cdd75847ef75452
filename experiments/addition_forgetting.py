"""Why U_U forgets Modular Addition and not Parity1, from the runs of Fig. 2. Not in the paper.

The guess under test: weight decay erases the gates and the idle neurons that keep tasks apart.
If so, putting those back should bring the old tasks back.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

import adn_jax as adn
from experiments.drawing import draw_restored, mean_line
from experiments.fig2_average_accuracy import ADDITION, PARITY_ADNS
from experiments.measures import LAYERS, Arrays, Weights, tester, weights_after
from experiments.output import publish, save
from experiments.runs import Run

TASKS = 4
OLD_TASKS = range(TASKS - 1)
DATA_INPUTS = 2 * 113  # The rows of layer 0 after these meet the task vector.
READER_OF = {0: "linear_1/kernel", 1: "head/kernel"}


def used_later(arrays: Arrays, layer: int, task: int, last: int = TASKS - 1) -> np.ndarray:
    """The neurons that win in some task from `task + 1` to `last`, at that task's end."""
    win_rates = arrays[f"task/win_rate_{layer}"]
    used = np.zeros(win_rates.shape[-1], bool)
    for later in range(task + 1, last + 1):
        used |= win_rates[later + 1, later] > 0
    return used


def first_task_s_neurons(results: adn.Results, run: Run) -> dict[str, Any]:
    """What becomes of them, as `[layer, after task]`. Each counts by how often it won."""
    arrays = results.arrays(run)
    gate_lead, reused = np.zeros((2, len(LAYERS), TASKS))
    for layer in LAYERS:
        wins = arrays[f"task/win_rate_{layer}"][1, 0]
        for task in range(TASKS):
            own, *others = arrays[f"task/gates_{layer}"][task + 1]
            gate_lead[layer, task] = np.average(own - np.mean(others, axis=0), weights=wins)
            reused[layer, task] = np.average(used_later(arrays, layer, 0, task), weights=wins)
    return {"gate_lead": gate_lead, "reused": reused}


def with_gates(final: Weights, then: Weights) -> Weights:
    """The dendrites and the task vectors' weights as they were."""
    restored = final | {name: then[name] for name in then if name.startswith("dendrites")}
    kernel = final["linear_0/kernel"].copy()
    kernel[DATA_INPUTS:] = then["linear_0/kernel"][DATA_INPUTS:]
    return restored | {"linear_0/kernel": kernel}


def with_neurons(final: Weights, then: Weights, neurons: list[np.ndarray]) -> Weights:
    """The weights into and out of `neurons`, a mask per layer, as they were."""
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
        cases = {
            "nothing": final,
            "gates": with_gates(final, then),
            "gates and idle neurons": with_neurons(with_gates(final, then), then, idle),
            "all that decay took": {name: final[name] + (1 - left) * then[name] for name in then},
            "all but what decay took": {name: left * then[name] for name in then},
            "everything": then,
        }
        for case, weights in cases.items():
            by_case.setdefault(case, []).append(accuracy(weights)[task])
        left_by_decay.append(left)
    restored = {case: np.mean(values) for case, values in by_case.items()}
    return first_task_s_neurons(results, run) | {"restored": restored, "left": left_by_decay}


SEQUENCES = {
    "Parity1": PARITY_ADNS["parity1"].measured(
        "addition_forgetting_parity1", first_task_s_neurons, variants="u_u"
    ),
    "Modular Addition": ADDITION["u_u"].measured("addition_forgetting", restored_accuracy),
}
STUDIES = list(SEQUENCES.values())


def draw_by_task(ax: Axes, key: str) -> None:
    for sequence, style in adn.report.styles(SEQUENCES).items():
        values = np.array([run[key] for run in SEQUENCES[sequence].runs()])
        for layer, line in zip(LAYERS, ("-", "--"), strict=True):
            label = f"{sequence}, layer {layer}"
            mean_line(ax, range(TASKS), values[:, layer], label, **style | {"linestyle": line})
    ax.set(xlabel="after task", xticks=range(TASKS))


def main() -> None:
    runs = SEQUENCES["Modular Addition"].runs()
    figure, ((gates, reused, restored),) = adn.report.panels(1, 3, size=(4.2, 3.4))
    draw_by_task(gates, "gate_lead")
    gates.set(title="Gates of task 0's neurons", ylabel="own context minus the others")
    draw_by_task(reused, "reused")
    reused.set(title="Task 0's neurons in later tasks", ylabel="share that wins there too")
    draw_restored(restored, runs)
    restored.set_title("Modular Addition, repaired")
    figure.legend(*gates.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    save(figure, "addition_forgetting")

    table = [["Put back as at the task's end", "Final accuracy on tasks 0–2"]]
    for case in runs[0]["restored"]:
        table.append([case, adn.report.plus_minus([run["restored"][case] for run in runs])])
    publish("reproduction", "addition forgetting", table)


if __name__ == "__main__":
    main()
