"""The rules for the dendrite paper's claims on parity. Each takes the runs that it judges."""

from collections.abc import Iterator

import numpy as np

from experiments.harness import Runs, final_accuracy, mean_and_deviation, of_variant
from experiments.verdicts import Check, near

SEQUENCES = ("parity1", "parity2")
# Final average accuracies, with their deviations where the paper gives them.
PUBLISHED_U_U = {"parity1": (0.951, 0.008), "parity2": (0.903, 0.034)}
PUBLISHED_MLP = {"parity1": 0.667, "parity2": 0.620}
PUBLISHED_C_C_MINUS_MLP = {"parity1": -0.045, "parity2": 0.002}
PUBLISHED_TEN_TASKS = {"parity1": (0.85, 0.02), "parity2": (0.80, 0.015)}
# Table C.1 as means over the six pairs: Parity1's layers 0 and 1, then Parity2's.
PUBLISHED_OVERLAP = {
    "u_u": np.array([0, 0.05, 1.5, 0.85]) / 6,
    "u_c": np.array([2.3, 0.5, 4.95, 2.8]) / 6,
    "c_u": np.array([0.1, 0.9, 1.5, 1.85]) / 6,
    "c_c": np.array([6, 5.6, 6, 6]) / 6,
}
OPEN_GATE = 0.75


def four_tasks(sequence: str, runs: Runs) -> Iterator[Check]:
    u_u, mlp, c_c = (final_accuracy(of_variant(runs, name)) for name in ("u_u", "mlp", "c_c"))
    yield near("U_U ends", u_u, *PUBLISHED_U_U[sequence])
    yield near("the MLP ends", mlp, PUBLISHED_MLP[sequence])
    yield near("C_C minus the MLP is", c_c - mlp, PUBLISHED_C_C_MINUS_MLP[sequence])


def first_task(runs: Runs) -> Check:
    least = min(run["accuracy"][0][0] for run in runs)
    return Check("every run reaches 0.98 on the first task", f"least {least:.3f}", least >= 0.98)


def ten_tasks_remembered(sequence: str, runs: Runs) -> Check:
    u_u = final_accuracy(of_variant(runs, "u_u"))
    return near(f"{sequence.title()}: U_U ends", u_u, *PUBLISHED_TEN_TASKS[sequence])


def ten_tasks_forgotten(sequence: str, runs: Runs) -> Check:
    both = [final_accuracy(of_variant(runs, name)) for name in ("mlp", "c_c")]
    return Check(
        f"{sequence.title()}: the MLP and C_C end at 0.6 or less",
        "; ".join(map(mean_and_deviation, both)),
        all(accuracy.mean() <= 0.6 for accuracy in both),
    )


def mean_overlaps(parity1: Runs, parity2: Runs, variant: str) -> np.ndarray:
    """Means over the pairs of tasks, `[seed, column of Table C.1]`."""
    first, second = np.triu_indices(4, 1)
    columns = []
    for runs in (parity1, parity2):
        overlap = np.array([run["overlap"] for run in of_variant(runs, variant)])
        columns.append(overlap[:, :, first, second].mean(axis=-1))
    return np.concatenate(columns, axis=1)


def overlaps(parity1: Runs, parity2: Runs) -> Iterator[Check]:
    for variant, published in PUBLISHED_OVERLAP.items():
        gap = np.abs(mean_overlaps(parity1, parity2, variant).mean(axis=0) - published).max()
        rule = f"{variant.upper()}: all four mean overlaps are within 0.15 of the paper's"
        yield Check(rule, f"largest gap {gap:.2f}", gap <= 0.15)


def _own_and_other_gates(runs: Runs, variant: str) -> tuple[np.ndarray, np.ndarray]:
    """Active neurons' gates `[seed, layer, task, neuron]`, in their own context and in others."""
    gates = np.array([run["gates_after"] for run in of_variant(runs, variant)])
    is_own = np.broadcast_to(np.eye(4, dtype=bool)[:, None], gates.shape)
    return gates[is_own].reshape(gates.shape[:-1]), gates[~is_own].reshape(*gates.shape[:-1], 3)


def _share_open_twice(runs: Runs) -> float:
    own, others = _own_and_other_gates(runs, "u_u")
    return float(np.mean((own > OPEN_GATE) & (others > OPEN_GATE).any(axis=-1)))


def gates(parity1: Runs, parity2: Runs) -> Iterator[Check]:
    own, others = map(np.mean, _own_and_other_gates(parity1, "u_u"))
    yield Check(
        f"U_U: the mean gate is over {OPEN_GATE} for its own task, and 0.4 to 0.6 for others",
        f"{own:.2f}; {others:.2f}",
        own > OPEN_GATE and abs(others - 0.5) <= 0.1,
    )
    own, others = map(np.mean, _own_and_other_gates(parity1, "c_c"))
    yield Check(
        f"C_C: it is over {OPEN_GATE} for both",
        f"{own:.2f}; {others:.2f}",
        min(own, others) > OPEN_GATE,
    )
    disjoint, overlapping = _share_open_twice(parity1), _share_open_twice(parity2)
    yield Check(
        "U_U: the share of neurons that open for a second task is 10 points higher on Parity2",
        f"{overlapping:.0%} against {disjoint:.0%}",
        overlapping > disjoint + 0.1,
    )


def movement_at_three_times(runs: Runs, measure: str) -> np.ndarray:
    """U_U's mean at a task's start, at its end and at the run's end, for all tasks but the last."""
    points = []
    for run in of_variant(runs, "u_u"):
        edges = np.cumsum([0, *run["epochs"]])
        for layer in run[measure]:
            for task, history in enumerate(layer[:-1]):
                points.append([history[edges[task]], history[edges[task + 1]], history[-1]])
    return np.mean(points, axis=0)


def movement(parity1: Runs) -> Iterator[Check]:
    start, end, last = movement_at_three_times(parity1, "dwm")
    yield Check(
        "U_U: 80% of the weight movement comes during the task",
        f"{start:.2f} before it, {end:.2f} after it, {last:.2f} at the end",
        end - start >= 0.8 * last,
    )
    start, end, last = movement_at_three_times(parity1, "dam")
    yield Check(
        "U_U: the activation movement rises, then falls under 20% of that",
        f"{start:.2f} before it, {end:.2f} after it, {last:.2f} at the end",
        end > start and last < 0.2 * end,
    )
    final = np.array([np.array(run["dwm"])[..., -1] for run in of_variant(parity1, "c_c")])
    spread = np.mean(np.ptp(final, axis=-1) / final.mean(axis=-1))
    yield Check(
        "C_C: the four tasks' final weight movement spans under 20% of its mean",
        f"{spread:.0%}",
        spread < 0.2,
    )


def later_tasks(parity1: Runs, parity2: Runs) -> Iterator[Check]:
    epochs = np.array([run["epochs"] for run in of_variant(parity1, "u_u")])
    first, later = epochs[:, 0].mean(), epochs[:, 1:].mean()
    yield Check(
        "Parity1, U_U: later tasks take more epochs than the first",
        f"{later:.1f} against {first:.1f}",
        later > first,
    )
    epochs = np.array([run["epochs"] for run in of_variant(parity2, "u_u")])
    first, later = epochs[:, 0].mean(), epochs[:, 1:].mean()
    yield Check(
        "Parity2, U_U: they take under 0.75 of the first's",
        f"{later:.1f} against {first:.1f}",
        later < 0.75 * first,
    )
