"""The baseline: competent PyTorch, on one core or a GPU, from our initial weights and data.

It uses the fused optimiser, computes gates once per context, masks by one in-place product,
keeps its data in tensors, and is vectorised over modules.
"""

import math
import time
from collections.abc import Callable
from typing import Any

import flax.traverse_util
import jax
import numpy as np
import torch
import torch.nn.functional as functional

from adn_jax.models import ADN, Modular
from experiments.benchmarks.workloads import FirstRun, first_run

Tensors = dict[str, torch.Tensor]
Step = Callable[[torch.Tensor], None]  # Trains on the rows with these numbers.
MOST_STEPS = 300
MOST_SECONDS = 6.0


def tensors(tree: Any) -> Tensors:
    flat = flax.traverse_util.flatten_dict(tree, sep="/")
    return {
        name: torch.tensor(np.asarray(leaf), dtype=torch.float32) for name, leaf in flat.items()
    }


def layered(model: Any, p: Tensors, x: torch.Tensor, context: Any) -> torch.Tensor:
    for layer, width in enumerate(model.hidden):
        x = torch.addmm(p[f"linear_{layer}/bias"], x, p[f"linear_{layer}/kernel"])
        if not isinstance(model, ADN):
            x = x.relu()
            continue
        responses = (context @ p[f"dendrites_{layer}/segments"].flatten(1)).view(-1, width)
        x = x * responses.gather(0, responses.abs().argmax(0, keepdim=True)).sigmoid()
        values, winners = x.topk(round(model.kappa * width), sorted=False)
        x = torch.zeros_like(x).scatter(1, winners, values)
    return torch.addmm(p["head/bias"], x, p["head/kernel"])


def modular(model: Any, p: Tensors, x: torch.Tensor, task: torch.Tensor) -> torch.Tensor:
    def select(name: str) -> torch.Tensor:
        logits = p[f"selection/{name}"]
        soft = (logits / model.temperature).sigmoid().unsqueeze(-2)
        sources = torch.arange(logits.shape[-1], device=logits.device)
        hard = (logits.topk(2).indices.unsqueeze(-1) == sources).float()
        return (hard + soft - soft.detach())[task]

    for layer in range(len(model.layers)):
        inputs = torch.einsum("emin,en->mei", select(f"inputs_{layer}"), x)
        own = f"layer_{layer}/"
        hidden = torch.baddbmm(p[own + "bias"][:, None], inputs, p[own + "kernel"]).relu()
        x = (hidden * p[own + "readout"][:, None]).sum(-1).T + p[own + "readout_bias"]
    return torch.einsum("eon,en->eo", select("outputs"), x)


LOSSES: dict[str, Callable[..., torch.Tensor]] = {
    "hinge": lambda logits, y: (1 - (2 * y - 1) * logits).relu().mean(),
    "binary_cross_entropy": lambda logits, y: functional.binary_cross_entropy_with_logits(
        logits, y.float()
    ),
    "cross_entropy": functional.cross_entropy,
}


def _data(tasks: Any, split: Any, pooled: bool) -> list[torch.Tensor]:
    """Inputs, labels, and the task of each row or else the first task's context."""
    parts = []
    for task in range(tasks.num_tasks if pooled else 1):
        batch = tasks.batch(split, task, np.arange(split.counts[task]))
        x, context = tasks.model_inputs(batch.x, task)
        cue = np.full(len(x), task) if pooled else np.zeros(0) if context is None else context
        parts.append((x, np.asarray(batch.labels, np.int64), cue))
    return [torch.tensor(np.concatenate(column)) for column in zip(*parts, strict=True)]


def _optimizer(settings: Any, params: Tensors, pooled: bool, on_gpu: bool) -> torch.optim.Optimizer:
    groups = [
        {
            "params": [p for name, p in params.items() if name.startswith("selection") == own],
            "lr": settings[key],
        }
        for own, key in ((False, "train.learning_rate"), (True, "train.selection_rate"))
    ]
    return (torch.optim.Adam if pooled else torch.optim.AdamW)(
        groups,
        betas=settings["train.betas"],
        weight_decay=settings["train.weight_decay"],
        fused=True,
        capturable=on_gpu,
    )


class Baseline:
    """Trains a workload's first run. With `stacked`, so many copies side by side under `vmap`."""

    def __init__(
        self, run: FirstRun, device: str = "cpu", compiled: bool = False, stacked: int = 0
    ) -> None:
        settings, tasks, model, _ = run
        self.device, self.pooled = device, isinstance(model, Modular)
        self.noise = settings["task.input_noise"]
        self.run_axis = (stacked,) if stacked else ()
        variables = run.learner.init(jax.random.key(0), tasks).variables
        self.params = {
            name: p.to(device).expand(*self.run_axis, *p.shape).clone().requires_grad_()
            for name, p in tensors(variables["params"]).items()
        }
        self.masks = {name: m.to(device) for name, m in tensors(variables.get("masks", {})).items()}
        self.optimizer = _optimizer(settings, self.params, self.pooled, device != "cpu")
        self.train, self.validation = (
            [column.to(device) for column in _data(tasks, split, self.pooled)]
            for split in (tasks.train, tasks.validation)
        )
        self.rows = len(self.train[0])
        self.batch_size = settings["train.batch_size"] or self.rows
        network, criterion = modular if self.pooled else layered, LOSSES[tasks.loss]

        def logits(p: Tensors, x: torch.Tensor, cue: torch.Tensor) -> torch.Tensor:
            return network(model, p, x, cue)

        def loss(p: Tensors, x: torch.Tensor, y: torch.Tensor, cue: torch.Tensor) -> torch.Tensor:
            return criterion(logits(p, x, cue), y)

        self.logits = torch.vmap(logits, (0, None, None)) if stacked else logits
        losses = torch.vmap(loss, (0, 0, 0, 0 if self.pooled else None)) if stacked else loss
        self.losses = torch.compile(losses) if compiled else losses

    def draw_rows(self) -> torch.Tensor:
        ranks = torch.rand(*self.run_axis, self.rows, device=self.device)
        return ranks.argsort()[..., : self.batch_size].contiguous()

    def step(self, rows: torch.Tensor) -> None:
        x, y, cue = self.train
        own = x[rows]
        if self.noise:
            own += self.noise * torch.randn_like(own)
        self.optimizer.zero_grad()
        losses = self.losses(self.params, own, y[rows], cue[rows] if self.pooled else cue)
        (losses.sum() if self.run_axis else losses).backward()
        self.optimizer.step()
        with torch.no_grad():
            for name, mask in self.masks.items():
                self.params[name].mul_(mask)

    @torch.no_grad()
    def validate(self, rows: int | None = None) -> None:
        x, _, cue = self.validation
        self.logits(self.params, x[:rows], cue[:rows] if self.pooled else cue)


def as_cuda_graph(baseline: Baseline) -> Step:
    """The whole step as one launch."""
    rows, side = baseline.draw_rows(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # Capture needs the optimiser's state and the kernels to exist.
        for _ in range(3):
            baseline.step(rows)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        baseline.step(rows)

    def step(new_rows: torch.Tensor) -> None:
        rows.copy_(new_rows)
        graph.replay()

    return step


def _timed(baseline: Baseline, step: Step) -> dict[str, Any]:
    """Seconds of one run, per training step and per epoch. `torch.compile` itself is not timed."""
    on_gpu = baseline.device != "cpu"

    def now() -> float:
        if on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()

    orders = [baseline.draw_rows() for _ in range(MOST_STEPS)]
    step(orders[-1])
    started, steps = now(), 0
    while steps < MOST_STEPS and time.perf_counter() - started < MOST_SECONDS:
        step(orders[steps])
        steps += 1
    step_seconds = (now() - started) / steps
    baseline.validate(None if on_gpu else 20)  # Warms up; a GPU picks its kernels by shape.
    started = now()
    baseline.validate()
    epoch = math.ceil(baseline.rows / baseline.batch_size) * step_seconds + now() - started
    runs = math.prod(baseline.run_axis)
    return {
        "timed_steps": steps,
        "step_seconds": step_seconds / runs,
        "epoch_seconds": epoch / runs,
        "torch": str(torch.__version__),
    }


def time_steps(preset: str, changes: dict[str, Any], compiled: bool) -> dict[str, Any]:
    """On one core."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    baseline = Baseline(first_run(preset, changes), compiled=compiled)
    return _timed(baseline, baseline.step)


def time_steps_on_gpu(preset: str, changes: dict[str, Any]) -> dict[str, Any]:
    """By the way that the step is run, from the plainest to the most laborious."""
    run, seeds = first_run(preset, changes), changes["seeds"]
    plain = Baseline(run, "cuda")
    ways = {"eager": _timed(plain, plain.step)}
    for name, options in {
        "graph": {},
        "stacked, graph": {"stacked": seeds},
        "stacked, compiled, graph": {"stacked": seeds, "compiled": True},
    }.items():
        baseline = Baseline(run, "cuda", **options)
        ways[name] = _timed(baseline, as_cuda_graph(baseline))
    return {"ways": ways}
