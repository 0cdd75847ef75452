"""The baseline is competent PyTorch on one core, with our initial weights and our data.

It uses the fused optimiser, computes gates once per context, masks by one in-place product,
keeps its data in tensors, and is vectorised over modules.
"""

import functools
import math
import time
from collections.abc import Callable
from typing import Any

import flax.traverse_util
import jax
import numpy as np
import optax
import torch
import torch.nn.functional as functional

import adn_jax as adn

Tensors = dict[str, torch.Tensor]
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
        if not isinstance(model, adn.models.ADN):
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
        hard = functional.one_hot(logits.topk(2).indices, logits.shape[-1])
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


def _data(tasks: Any, split: Any, all_at_once: bool) -> list[torch.Tensor]:
    """Returns the inputs, the labels, and each row's task or else the first task's context."""
    parts = []
    for task in range(tasks.num_tasks if all_at_once else 1):
        batch = tasks.batch(split, task, np.arange(split.counts[task]))
        x, context = tasks.model_inputs(batch.x, task)
        cue = np.full(len(x), task) if all_at_once else np.zeros(0) if context is None else context
        parts.append((x, np.asarray(batch.labels, np.int64), cue))
    return [torch.tensor(np.concatenate(column)) for column in zip(*parts, strict=True)]


def first_run(
    preset: str, changes: dict[str, Any]
) -> tuple[Callable[[str], Any], adn.tasks.Tasks, Any]:
    """Returns the settings, tasks and model of a config's first run, from one epoch a task."""
    shortest = {"seeds": 1, "train.max_epochs": 1, "record.weights": True}
    results = adn.run(adn.preset(preset, changes | shortest), quiet=True)
    (run,) = results.runs
    model, _ = results.model(run)
    return functools.partial(results.setting, run), results.tasks(run), model


def time_steps(preset: str, changes: dict[str, Any], compiled: bool) -> dict[str, Any]:
    """Times a training step and a validation pass. `torch.compile` itself is not timed."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    setting, tasks, model = first_run(preset, changes)
    learner = adn.learner(model, optax.sgd(0.0), protocol=setting("train.protocol"))
    all_at_once = isinstance(model, adn.models.Modular)
    variables = learner.init(jax.random.key(0), tasks).variables
    params = {name: p.requires_grad_() for name, p in tensors(variables["params"]).items()}
    masks = tensors(variables.get("masks", {}))
    del variables
    groups = [
        {
            "params": [p for name, p in params.items() if name.startswith("selection") == own],
            "lr": setting(key),
        }
        for own, key in ((False, "train.learning_rate"), (True, "train.selection_rate"))
    ]
    optimizer = (torch.optim.Adam if all_at_once else torch.optim.AdamW)(
        groups,
        betas=tuple(setting("train.betas")),
        weight_decay=setting("train.weight_decay"),
        fused=True,
    )
    network = modular if all_at_once else layered

    def loss(x: torch.Tensor, y: torch.Tensor, cue: torch.Tensor) -> torch.Tensor:
        return LOSSES[tasks.loss](network(model, params, x, cue), y)

    loss = torch.compile(loss) if compiled else loss
    x, y, cue = _data(tasks, tasks.train, all_at_once)
    batch_size = setting("train.batch_size") or len(x)
    orders = [torch.randperm(len(x))[:batch_size] for _ in range(MOST_STEPS)]

    def step(rows: torch.Tensor) -> None:
        own = x[rows]
        if noise := setting("task.input_noise"):
            own += noise * torch.randn_like(own)
        optimizer.zero_grad()
        loss(own, y[rows], cue[rows] if all_at_once else cue).backward()
        optimizer.step()
        with torch.no_grad():
            for name, mask in masks.items():
                params[name].mul_(mask)

    step(orders[-1])
    started, steps = time.perf_counter(), 0
    while steps < MOST_STEPS and time.perf_counter() - started < MOST_SECONDS:
        step(orders[steps])
        steps += 1
    step_seconds = (time.perf_counter() - started) / steps
    held_out, _, held_out_cue = _data(tasks, tasks.validation, all_at_once)
    with torch.no_grad():
        network(
            model, params, held_out[:20], held_out_cue[:20] if all_at_once else cue
        )  # This warms it up.
        started = time.perf_counter()
        network(model, params, held_out, held_out_cue)
    epoch = math.ceil(len(x) / batch_size) * step_seconds + time.perf_counter() - started
    return {
        "timed_steps": steps,
        "step_seconds": step_seconds,
        "epoch_seconds": epoch,
        "torch": str(torch.__version__),
    }
