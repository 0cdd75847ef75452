"""Our strategies beside the MNIST results of Buzzega et al. (2020), at their settings.

The numbers and settings are those of aimagelab/mammoth at 7ab9db9. Nothing is tuned here.
To train what `results/published_baselines.json` lacks, name MNIST's folder in the variable MNIST.
"""

import functools
import gzip
import json
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import adn_jax as adn
from experiments.harness import SAVED
from experiments.output import publish

# Final accuracy in %, under the domain (permuted MNIST), class and task (split MNIST) scenarios.
PUBLISHED = {
    "None": {"domain": 40.70, "class": 19.60, "task": 94.94},
    "Online EWC": {"domain": 75.79, "class": 20.46, "task": 98.39},
    "SI": {"domain": 65.86, "class": 19.27, "task": 96.00},
    "LwF": {"class": 19.62, "task": 94.11},
    "A-GEM": {"domain": 67.56, "class": 46.66, "task": 98.93},
    "Replay": {"domain": 80.60, "class": 86.12, "task": 99.04},
    "DER++": {"domain": 88.21, "class": 91.00, "task": 98.94},
    "Joint": {"domain": 94.33, "class": 95.57, "task": 99.51},
}
# The rule: a number agrees if the mean over these seeds is within this many points of it.
SEEDS = range(5)
TOLERANCE = 3.0

RESULTS = SAVED / "published_baselines.json"
BENCHMARKS = {"domain": "permuted", "class": "split", "task": "split"}
BATCH_SIZES = {"permuted": 128, "split": 10}
BUFFER = 500
ALL_ROWS = 60_000


class Method(NamedTuple):
    """Plain SGD at `rate`, with a function of `adn.strategies` and its arguments."""

    rate: float
    strategy: str = "combine"  # Of nothing, by default.
    arguments: tuple[float, ...] = ()
    protocol: str = "continual"
    loss: str = "plain"  # A key of LOSSES.
    clip: float | None = None  # On each entry of the gradient.
    decay: float = 0.0


# Their EWC penalty and weight decay lack our factor 1/2, so those strengths are doubled.
# Their replay averages the two batches' losses where we add them, so its rate is halved.
# They list no rate for joint training, so it gets that of "None".
METHODS = {
    "permuted": {
        "None": Method(0.2),
        "Online EWC": Method(0.1, "ewc", (2 * 0.7, ALL_ROWS), loss="weighted Fisher"),
        "SI": Method(0.1, "si", (0.5, 1.0), clip=1.0),
        "A-GEM": Method(0.1, "agem", (BUFFER,)),
        "Replay": Method(0.2 / 2, "reservoir", (BUFFER,)),
        "DER++": Method(0.2, "derpp", (BUFFER, 1.0, 0.5)),
        "Joint": Method(0.2, protocol="multi_task"),
    },
    "split": {
        "None": Method(0.03),
        "Online EWC": Method(0.03, "ewc", (2 * 90.0, ALL_ROWS), loss="weighted Fisher"),
        "SI": Method(0.1, "si", (1.0, 0.9), clip=1.0),
        "LwF": Method(0.03, "lwf", (1.0, 2.0), loss="seen classes", decay=2 * 5e-4),
        "A-GEM": Method(0.1, "agem", (BUFFER, 128)),
        "Replay": Method(0.1 / 2, "reservoir", (BUFFER,)),
        "DER++": Method(0.03, "derpp", (BUFFER, 1.0, 0.5)),
        "Joint": Method(0.03, protocol="multi_task"),
    },
}
# Further runs that look into the gaps: the published row and column, a method and its seeds.
CONTROLS = {
    "LwF with strength 0": (
        "LwF",
        "task",
        METHODS["split"]["LwF"]._replace(arguments=(0.0, 2.0)),
        SEEDS,
    ),
    "A-GEM on seeds 0–14": ("A-GEM", "class", METHODS["split"]["A-GEM"], range(15)),
    "EWC with our unweighted Fisher, of 2,000 rows": (
        "Online EWC",
        "domain",
        Method(0.1, "ewc", (2 * 0.7, 2000)),
        SEEDS,
    ),
}


class Net(nn.Module):
    """Two ReLU layers of 100, with Xavier's initial weights and zero biases."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        dense = functools.partial(nn.Dense, kernel_init=nn.initializers.xavier_uniform())
        x = nn.relu(dense(100)(x))
        x = nn.relu(dense(100)(x))
        return dense(10)(x)


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.asarray(optax.softmax_cross_entropy_with_integer_labels(logits, labels))


def among_seen_classes(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """In split MNIST, a label's pair is the last that has been seen."""
    seen = jnp.arange(10) // 2 <= labels[:, None] // 2
    return cross_entropy(jnp.where(seen, logits, -1e9), labels)


def weighted_surprise(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """Their Fisher: this squared gradient is the usual one times the probability of the label."""
    return -2 * jnp.exp(-cross_entropy(logits, labels) / 2)


LOSSES = {
    "plain": adn.Loss(cross_entropy),
    "seen classes": adn.Loss(among_seen_classes),
    "weighted Fisher": adn.Loss(cross_entropy, negative_log_likelihood=weighted_surprise),
}


def read_bytes(name: str, header: int) -> np.ndarray:
    path = Path(os.environ["MNIST"], name)
    packed = path.with_suffix(".gz")
    content = gzip.decompress(packed.read_bytes()) if packed.exists() else path.read_bytes()
    return np.frombuffer(content, np.uint8, offset=header)


@functools.cache
def mnist() -> tuple[jax.Array, np.ndarray]:
    """Pixels from 0 to 1, and labels: the training rows, then the test rows."""
    parts = ("train", "t10k")
    pixels = np.concatenate([read_bytes(f"{part}-images-idx3-ubyte", 16) for part in parts])
    labels = np.concatenate([read_bytes(f"{part}-labels-idx1-ubyte", 8) for part in parts])
    return jnp.asarray(pixels.reshape(-1, 784) / np.float32(255)), labels.astype(np.int32)


def as_split(rows_by_task: list[np.ndarray], labels: np.ndarray) -> adn.tasks.Split:
    counts = np.array([len(rows) for rows in rows_by_task], np.int32)
    padded = np.stack([np.resize(rows, counts.max()) for rows in rows_by_task]).astype(np.int32)
    return adn.tasks.Split(padded, labels[padded], counts, bool(counts.min() < counts.max()))


def make_tasks(benchmark: str, seed: int) -> adn.tasks.Tasks:
    """Twenty permutations of the pixels, or five pairs of digits. The net gets no cue."""
    x, labels = mnist()
    rng = np.random.default_rng(seed)
    if benchmark == "permuted":
        members = [np.ones(len(x), bool)] * 20
        columns = np.stack([rng.permutation(784) for _ in members])
    else:
        members = [labels // 2 == pair for pair in range(5)]
        columns = None
    trains = np.arange(len(x)) < ALL_ROWS
    train = [rng.permutation(np.flatnonzero(member & trains)) for member in members]
    test = [np.flatnonzero(member & ~trains) for member in members]
    unused = [rows[:1] for rows in train]  # Nothing is chosen, so no row is held out to validate.
    splits = [as_split(rows, labels) for rows in (train, unused, test)]
    return adn.tasks.Tasks(x, *splits, outputs=10, loss="cross_entropy", columns=columns)


@functools.cache  # So that the seeds share one compilation.
def make_learner(benchmark: str, method: Method) -> adn.Learner:
    optimizer = optax.chain(
        optax.clip(method.clip) if method.clip else optax.identity(),
        optax.add_decayed_weights(method.decay) if method.decay else optax.identity(),
        optax.sgd(method.rate),
    )
    return adn.learner(
        Net(),
        optimizer,
        getattr(adn.strategies, method.strategy)(*method.arguments),
        batch_size=BATCH_SIZES[benchmark],
        max_epochs=1,
        target_accuracy=None,
        loss=LOSSES[method.loss],
        protocol=method.protocol,
    )


def final_accuracy(benchmark: str, method: Method, seed: int) -> dict[str, float]:
    """In %, by scenario. Unlike `learner.train`, this tests only after the last task."""
    learner, tasks = make_learner(benchmark, method), jax.device_put(make_tasks(benchmark, seed))
    state = learner.init(jax.random.key(seed), tasks)
    while not state.finished:
        state, _ = learner.epoch(state, tasks)
        state = learner.next_task(state, tasks)
    if state.diverged:
        raise adn.RunError(f"{method} diverged on {benchmark} MNIST with seed {seed}")
    accuracy = 100 * float(learner.evaluate(state, tasks).mean())
    if benchmark == "permuted":
        return {"domain": accuracy}

    # Their task scenario tests the same net again, on the task's own two outputs.
    def within_pair(task: int) -> float:
        batch = tasks.batch(tasks.test, task)
        logits = learner.predict(state, tasks, batch.x, task)
        guesses = 2 * task + logits[:, 2 * task : 2 * task + 2].argmax(axis=1)
        return 100 * float(jnp.mean(guesses == batch.labels, where=batch.valid))

    return {"class": accuracy, "task": float(np.mean([within_pair(task) for task in range(5)]))}


def runs_of(benchmark: str, method: Method, seeds: range = SEEDS) -> list[dict[str, Any]]:
    """The saved runs. Where MNIST is at hand, the missing ones are trained and saved first."""
    saved: list[dict[str, Any]] = json.loads(RESULTS.read_text()) if RESULTS.exists() else []
    settings = method._asdict() | {"arguments": list(method.arguments), "benchmark": benchmark}
    found = {run["seed"]: run for run in saved if run["settings"] == settings}
    for seed in seeds:
        if seed in found or "MNIST" not in os.environ:
            continue
        started = time.process_time()
        final = final_accuracy(benchmark, method, seed)
        found[seed] = {
            "settings": settings,
            "seed": seed,
            "accuracy": {scenario: round(value, 2) for scenario, value in final.items()},
            "core_seconds": round(time.process_time() - started, 1),
        }
        saved.append(found[seed])
        RESULTS.write_text("[\n" + ",\n".join(map(json.dumps, saved)) + "\n]\n")
    return [found[seed] for seed in seeds if seed in found]


def cell(name: str, scenario: str, method: Method, seeds: range = SEEDS) -> str:
    """Ours beside the published number. Only all the seeds together are judged."""
    published = PUBLISHED[name][scenario]
    ours = [run["accuracy"][scenario] for run in runs_of(BENCHMARKS[scenario], method, seeds)]
    if len(ours) < len(seeds):
        return f"{len(ours)} of {len(seeds)} seeds run ({published:.2f})"
    text = f"{np.mean(ours):.2f} ± {np.std(ours, ddof=1):.2f} ({published:.2f})"
    return text if abs(np.mean(ours) - published) <= TOLERANCE else f"**{text}**"


def main_table() -> list[list[str]]:
    table = [["Method", "Permuted, domain", "Split, class", "Split, task"]]
    for name in PUBLISHED:
        row = [name]
        for scenario, benchmark in BENCHMARKS.items():
            method = METHODS[benchmark].get(name)
            row.append(cell(name, scenario, method) if method else "")
        table.append(row)
    return table


def controls_table() -> list[list[str]]:
    table = [["Control", "Scenario", "Final accuracy"]]
    for label, (name, scenario, method, seeds) in CONTROLS.items():
        table.append([label, scenario, cell(name, scenario, method, seeds)])
    return table


def main() -> None:
    publish("strategies", "published", main_table())
    publish("strategies", "controls", controls_table())


if __name__ == "__main__":
    main()
