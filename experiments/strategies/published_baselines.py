"""Our strategies beside the MNIST results of Buzzega et al. (2020), at their settings.

    MNIST=FOLDER python -m experiments.strategies.published_baselines
    MNIST=FOLDER adn run experiments/strategies/published_baselines.py

Training takes about 31 core-minutes. The variable MNIST names the folder of its IDX files.
`adn run` trains the methods on split MNIST. The saved numbers come from the first command, which
uses `adn.learner` alone and also scores the task scenario.

The numbers and settings are those of aimagelab/mammoth at 7ab9db9. Nothing is tuned here.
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
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.files import write_json
from experiments.common.tables import Tables, print_tables

# The final accuracies are in %. "domain" is permuted MNIST; "class" and "task" are split MNIST.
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
# A number is reproduced if the mean over these seeds is within this many points of it.
SEEDS = range(5)
TOLERANCE = 3.0

RESULTS = Path(__file__).parent / "results" / "published_baselines.json"
BENCHMARKS = {"domain": "permuted", "class": "split", "task": "split"}
BATCH_SIZES = {"permuted": 128, "split": 10}
BUFFER = 500
ALL_ROWS = 60_000


class Method(NamedTuple):
    """Plain SGD at `rate`, with a function of `adn.strategies` and its arguments."""

    rate: float
    strategy: str = "combine"  # Combining nothing gives plain training.
    arguments: tuple[float, ...] = ()
    protocol: str = "continual"
    loss: str = "plain"  # This is a key of `LOSSES`.
    clip: float | None = None  # It limits each entry of the gradient.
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
# These runs look into the gaps. Each names a published row and column, a method and its seeds.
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
    """Takes the loss over the classes seen so far, whose last pair holds the row's label."""
    seen = jnp.arange(10) // 2 <= labels[:, None] // 2
    return cross_entropy(jnp.where(seen, logits, -1e9), labels)


def weighted_surprise(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """Gives their Fisher, whose squared gradient is the usual one times the label's probability."""
    return -2 * jnp.exp(-cross_entropy(logits, labels) / 2)


LOSSES = {
    "plain": adn.Loss(cross_entropy),
    "seen classes": adn.Loss(among_seen_classes),
    "weighted Fisher": adn.Loss(cross_entropy, negative_log_likelihood=weighted_surprise),
}


def read_bytes(name: str, header: int) -> np.ndarray:
    path = Path(os.environ.get("MNIST", "mnist"), name)
    packed = path.with_suffix(".gz")
    content = gzip.decompress(packed.read_bytes()) if packed.exists() else path.read_bytes()
    return np.frombuffer(content, np.uint8, offset=header)


@functools.cache
def mnist() -> tuple[jax.Array, np.ndarray]:
    """Reads the pixels, from 0 to 1, and the labels. The training rows come first."""
    parts = ("train", "t10k")
    pixels = np.concatenate([read_bytes(f"{part}-images-idx3-ubyte", 16) for part in parts])
    labels = np.concatenate([read_bytes(f"{part}-labels-idx1-ubyte", 8) for part in parts])
    return jnp.asarray(pixels.reshape(-1, 784) / np.float32(255)), labels.astype(np.int32)


def as_split(rows_by_task: list[np.ndarray], labels: np.ndarray) -> adn.tasks.Split:
    counts = np.array([len(rows) for rows in rows_by_task], np.int32)
    padded = np.stack([np.resize(rows, counts.max()) for rows in rows_by_task]).astype(np.int32)
    return adn.tasks.Split(padded, labels[padded], counts, bool(counts.min() < counts.max()))


def make_tasks(benchmark: str, seed: int) -> adn.tasks.Tasks:
    """Makes twenty permutations of the pixels, or five pairs of digits. The net gets no cue."""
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


def make_optimizer(method: Method) -> optax.GradientTransformation:
    return optax.chain(
        optax.clip(method.clip) if method.clip else optax.identity(),
        optax.add_decayed_weights(method.decay) if method.decay else optax.identity(),
        optax.sgd(method.rate),
    )


def make_strategy(method: Method) -> adn.Strategy:
    return getattr(adn.strategies, method.strategy)(*method.arguments)


def get_config() -> ConfigDict:
    methods = [
        {
            "name": name,
            "train.optimizer": make_optimizer(method),
            "train.strategy": make_strategy(method),
            "train.loss": LOSSES[method.loss],
            "train.protocol": method.protocol,
        }
        for name, method in METHODS["split"].items()
    ]
    changes = {
        "models": {"net": Net()},
        "variants": "net",
        "seeds": len(SEEDS),
        "task.source": functools.partial(make_tasks, "split"),
        "task.task_vector": "none",
        "train.batch_size": BATCH_SIZES["split"],
        "train.max_epochs": 1,
        "train.target_accuracy": None,
        "sweep": methods,
    }
    return adn.preset("parity1", changes)  # This preset changes no default.


@functools.cache  # The seeds then use the same compiled programs.
def make_learner(benchmark: str, method: Method) -> adn.Learner:
    return adn.learner(
        Net(),
        make_optimizer(method),
        make_strategy(method),
        batch_size=BATCH_SIZES[benchmark],
        max_epochs=1,
        target_accuracy=None,
        loss=LOSSES[method.loss],
        protocol=method.protocol,
    )


def final_accuracy(benchmark: str, method: Method, seed: int) -> dict[str, float]:
    """Trains one seed, and returns its accuracy in % after the last task, by scenario."""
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


def saved_runs() -> list[dict[str, Any]]:
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else []


def settings_of(benchmark: str, method: Method) -> dict[str, Any]:
    return method._asdict() | {"arguments": list(method.arguments), "benchmark": benchmark}


def runs_of(benchmark: str, method: Method, seeds: range) -> list[dict[str, Any]]:
    settings = settings_of(benchmark, method)
    return [run for run in saved_runs() if run["settings"] == settings and run["seed"] in seeds]


def train_missing_seeds(benchmark: str, method: Method, seeds: range) -> None:
    done = {run["seed"] for run in runs_of(benchmark, method, seeds)}
    for seed in sorted(set(seeds) - done):
        started = time.process_time()
        final = final_accuracy(benchmark, method, seed)
        run = {
            "settings": settings_of(benchmark, method),
            "seed": seed,
            "accuracy": {scenario: round(value, 2) for scenario, value in final.items()},
            "core_seconds": round(time.process_time() - started, 1),
        }
        write_json(RESULTS, [*saved_runs(), run])


def cell(name: str, scenario: str, method: Method, seeds: range = SEEDS) -> str:
    """Formats our mean beside the published number, in bold if it is too far from that."""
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


def tables() -> Tables:
    return {"published": main_table(), "controls": controls_table()}


def main() -> None:
    for benchmark, methods in METHODS.items():
        for method in methods.values():
            train_missing_seeds(benchmark, method, SEEDS)
    for _, scenario, method, seeds in CONTROLS.values():
        train_missing_seeds(BENCHMARKS[scenario], method, seeds)
    print_tables(tables())


if __name__ == "__main__":
    main()
