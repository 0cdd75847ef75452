"""The PyTorch baseline must compute what we compute, or its times would mean nothing."""

import itertools
from types import SimpleNamespace

import flax.traverse_util
import jax
import numpy as np
import optax
import pytest

import adn_jax as adn
from tests.helpers import SMOOTH, TINY, assert_close, assert_trained_alike, parts, tiny

torch = pytest.importorskip("torch")
from experiments.benchmarks import pytorch, pytorch_nets, pytorch_strategies  # noqa: E402
from experiments.benchmarks.accelerators import command, measurement  # noqa: E402

ROWS = np.arange(32)
# The baseline masks the weights after a step, so under masks its gradients differ from ours.
UNMASKED = TINY | {"model.masks": "initial"}


def flat(tree):
    return flax.traverse_util.flatten_dict(tree, sep="/")


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["mlp", "u_u", "modular"])
def test_the_baseline_has_our_logits(variant):
    modular, changes = variant == "modular", {"variants": variant}
    learner, model, tasks = parts(adn.preset("boolean_12", changes) if modular else tiny(changes))
    variables = learner.init(jax.random.key(0), tasks).variables
    x, context = tasks.model_inputs(tasks.x[:20], 1)
    cue = (
        torch.ones(20, dtype=int)
        if modular
        else torch.tensor(np.array(context if variant != "mlp" else 0))
    )
    network = pytorch_nets.modular if modular else pytorch_nets.layered
    logits = network(
        model, pytorch_nets.tensors(variables["params"]), torch.tensor(np.array(x)), cue
    )
    assert_close(logits.numpy(), model.apply(variables, x, context), 1e-5)


@pytest.mark.slow
def test_the_baseline_takes_our_step():
    changes = TINY | SMOOTH | {"train.weight_decay": 0.5}
    learner, _, tasks = parts(tiny(changes))
    start = learner.init(jax.random.key(0), tasks)
    stepped, _ = learner.step(start, tasks, tasks.batch(tasks.train, 0, ROWS))
    trainer = pytorch.Trainer("demo", changes)
    trainer.loss(trainer.params, torch.tensor(ROWS)).backward()
    trainer.update()
    theirs = {name: p.detach().numpy() for name, p in trainer.params.items()}
    assert_trained_alike(theirs, flat(stepped.params), flat(start.params))


def expected_gradient(strategy, params, anchors):
    """Differentiates a strategy's definition through our own net, on `ROWS` of both tasks."""
    _, model, tasks = parts(tiny(UNMASKED))
    train = tiny().train

    def logits(params, task):
        batch = tasks.batch(tasks.train, task, ROWS)
        variables = {"params": flax.traverse_util.unflatten_dict(params, sep="/")}
        return model.apply(variables, *tasks.model_inputs(batch.x, task))

    def loss(params, task):
        signs = 2.0 * tasks.batch(tasks.train, task, ROWS).labels - 1
        return optax.hinge_loss(logits(params, task), signs).mean()

    def objective(params):
        new, old = loss(params, 1), loss(params, 0)
        if strategy in ("replay", "reservoir"):
            return (new + old) / 2
        if strategy == "derpp":  # The stored logits start at zero.
            return (
                new + train.derpp_beta * old + train.derpp_alpha * (logits(params, 0) ** 2).mean()
            )
        if strategy == "xdg":
            odd = {n: params[n] * (np.arange(64) % 2) for n in ("linear_0/kernel", "linear_0/bias")}
            return loss(params | odd, 1)
        tied = [name for name in params if "dendrites" not in name]
        return new + sum(((params[name] - anchors[name]) ** 2).sum() for name in tied) / 2

    return jax.grad(objective)(params)


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["replay", "reservoir", "derpp", "xdg", "si", "ewc"])
def test_a_strategy_s_baseline_has_the_gradient_of_its_definition(strategy, monkeypatch):
    trainer = pytorch.Trainer("demo", UNMASKED)
    monkeypatch.setattr(trainer, "rows", lambda: torch.tensor(ROWS))
    monkeypatch.setattr(torch, "rand", lambda width: torch.arange(width) % 2)  # xdg's units.
    monkeypatch.setattr(torch, "rand_like", torch.ones_like)  # The importances.
    step = pytorch_strategies.STEPS[strategy](pytorch_strategies.TwoTasks(trainer, compiled=False))
    anchors = {name: p.detach().numpy().copy() for name, p in trainer.params.items()}
    with torch.no_grad():
        for p in trainer.params.values():
            p.mul_(1.5)
    step()
    moved = {name: 1.5 * anchor for name, anchor in anchors.items()}
    found = {name: p.grad.numpy() for name, p in trainer.params.items()}
    assert_close(found, expected_gradient(strategy, moved, anchors), 1e-5)


@pytest.mark.slow
def test_agem_s_baseline_cancels_a_gradient_that_opposes_the_old_task_s(monkeypatch):
    trainer = pytorch.Trainer("demo", UNMASKED)
    monkeypatch.setattr(trainer, "rows", lambda: torch.tensor(ROWS))
    two = pytorch_strategies.TwoTasks(trainer, compiled=False)
    # The new task becomes the old one with its labels flipped, which negates the gradient.
    new = two.new_rows()
    two.x[new], two.y[new], two.contexts[1] = two.x[ROWS], 1 - two.y[ROWS], two.contexts[0]
    two.backward(new)
    plain = max(p.grad.abs().max() for p in two.params)
    pytorch_strategies.STEPS["agem"](two)()
    assert max(p.grad.abs().max() for p in two.params) < 1e-4 * plain


def test_the_baseline_s_projection_removes_only_a_conflict():
    grads = [torch.tensor([1.0, -1])], [torch.tensor([1.0, 1])]
    for own in grads:
        pytorch_strategies.project(own, [torch.tensor([0.0, 2])])
    assert [own[0].tolist() for own in grads] == [[1, 0], [1, 1]]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ADN", "Modular"])
def test_the_cpu_stands_in_for_pytorch_s_card(name, monkeypatch):
    workload = command.WORKLOADS[name]
    small = workload._replace(width=3, changes=workload.changes | (TINY if name == "ADN" else {}))
    monkeypatch.setitem(command.WORKLOADS, name, small)
    monkeypatch.setattr(pytorch, "time", SimpleNamespace(perf_counter=itertools.count().__next__))
    _, eager, _ = command.jobs("pytorch", [name])
    figures = measurement.figures_of(eager, "cpu")
    # The clock ticks at each reading, so five steps start within the six seconds, and end at 7.
    assert (figures["width"], figures["timed_steps"]) == (3, 5)
    assert figures["step_seconds"] == pytest.approx(7 / 5 / 3)
