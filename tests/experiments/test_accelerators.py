"""What our programs ask of a GPU or TPU, and the benchmark that checks and times them."""

import itertools
import json
import re
import subprocess
from types import SimpleNamespace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import adn_jax as adn
from adn_jax.core import PRECISIONS
from adn_jax.engines import kernels
from adn_jax.engines.sparse.portable import Sparse
from adn_jax.models.calling import as_model
from adn_jax.models.convolutions import with_bfloat16_convolutions
from experiments.benchmarks.accelerators import command, running, tables
from experiments.benchmarks.accelerators.measurement import figures_of
from experiments.benchmarks.accelerators.running import FirstEpoch, differences
from experiments.benchmarks.accelerators.workloads import Workload
from tests.helpers import SMOOTH, TINY, parts, tiny

FULL = "[HIGHEST, HIGHEST]"
BFLOAT16 = "lhs_precision_type = bf16, rhs_precision_type = bf16, accumulation_type = f32"


def lowered(function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda", "tpu")).as_text()


def abstract_state(learner, tasks):
    return jax.eval_shape(learner.init, jax.random.key(0), tasks)


def lowered_epoch(learner, tasks):
    """Of two runs side by side."""
    state = abstract_state(learner, tasks)
    wave = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((2, *leaf.shape), leaf.dtype), state)
    return lowered(jax.vmap(learner.epoch, (0, None)), wave, tasks)


def lowered_config(config):
    learner, _, tasks = parts(config)
    return lowered_epoch(learner, tasks)


def assert_all(operation, text, expected):
    found = re.findall(rf"stablehlo\.{operation}.*", text)
    assert found
    assert [line for line in found if expected not in line] == []


@pytest.mark.slow
@pytest.mark.parametrize("case", ["dense", "sparse", "modular"])
def test_steps_lower_for_accelerators_at_full_precision(monkeypatch, case):
    monkeypatch.setattr(kernels, "has_kernels", lambda engine: False)
    if case == "modular":
        config = adn.preset("boolean_12", {"variants": "shared"})
    else:
        config = tiny({"train.engine": case})
    assert_all("dot_general", lowered_config(config), FULL)


@pytest.mark.slow
@pytest.mark.accelerator
def test_a_gpu_sums_over_examples_in_a_fixed_order():
    values = np.float32([[1, 2], [4, 8], [16, 32]])
    places = np.int32([[0, 3], [3, 1], [3, 0]])

    def sums(values, places):
        return Sparse(values, places).unit_sums(5)

    assert sums(values, places).tolist() == [33, 8, 0, 22, 0]
    text = lowered(sums, values, places)
    scatters = re.findall(r'"stablehlo\.scatter".*?stablehlo\.return', text, re.DOTALL)
    assert [scatter for scatter in scatters if "stablehlo.add %arg" in scatter] == []


@pytest.mark.slow
def test_bfloat16_asks_for_bfloat16_products():
    config = tiny({"train.precision": "bfloat16"})
    assert_all("dot_general", lowered_config(config), BFLOAT16)


class Convolutional(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Conv(3, (3,))(x[..., None])
        x = nn.remat(nn.Conv)(3, (3,))(nn.tanh(x))  # In a program within the program.
        return nn.Dense(1)(x.reshape(len(x), -1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("precision", "expected"), [("float32", "precision HIGHEST"), ("bfloat16", "xbf16>) -> ")]
)
def test_convolutions_follow_the_precision(precision, expected):
    tasks = adn.tasks.parity(0, num_tasks=1, num_bits=8, num_samples=100)
    learner = adn.learner(Convolutional(), optax.sgd(0.1), precision=precision)
    assert_all("convolution", lowered_epoch(learner, tasks), expected)


@pytest.mark.accelerator
def test_a_bfloat16_convolution_rounds_its_operands():
    model = with_bfloat16_convolutions(as_model(nn.Conv(1, (2,), padding="VALID", use_bias=False)))
    variables = {"params": {"kernel": np.float32([[[1]], [[-1]]])}}
    x = np.float32([[[3 + 2**-10], [1]]])  # bfloat16 has eight bits, so this is 3.
    with jax.default_matmul_precision(PRECISIONS["bfloat16"]):
        logits = jax.jit(model.apply)(variables, x, None, None).logits
    assert (logits.dtype, logits.item()) == (np.float32, 2)


def test_gates_are_probed_at_full_precision():
    text = lowered(adn.probes.gates, np.ones((5, 2, 3), "f"), np.ones((4, 5), "f"))
    assert_all("dot_general", text, FULL)


@pytest.mark.slow
@pytest.mark.parametrize("probe", ["gates", "activations"])
def test_a_learner_probes_at_full_precision(probe):
    learner, _, tasks = parts(tiny({"train.engine": "dense"}))
    state = abstract_state(learner, tasks)
    text = lowered(lambda state: learner.probe(state, tasks, probe), state)
    assert_all("dot_general", text, FULL)


@pytest.mark.slow
def test_an_imported_model_runs_at_full_precision():
    state = {
        "_layers.0.module.weight": np.ones((4, 3)),
        "_layers.0.module.bias": np.ones(4),
        "_layers.0.segments.weights": np.ones((4, 2, 5)),
        "_output_layers.0.output_linear.module.weight": np.ones((2, 4)),
        "_output_layers.0.output_linear.module.bias": np.ones(2),
    }
    model, variables = adn.interop.load_dendritic_mlp(state, kappa=0.5)
    text = lowered(model.apply, variables, jnp.ones((6, 3)), jnp.ones((6, 5)))
    assert_all("dot_general", text, FULL)


@pytest.mark.slow
def test_no_tensor_has_batch_width_and_segments():
    config = tiny({"train.batch_size": 17, "model.segments": 7, "train.engine": "dense"})
    tensors = re.findall(r"tensor<([\dx]+)xf32>", lowered_config(config))
    shapes = [set(tensor.split("x")) for tensor in tensors]
    assert any({"7", "64"} <= shape for shape in shapes)
    assert any("17" in shape for shape in shapes)
    assert not any({"17", "7", "64"} <= shape for shape in shapes)


@pytest.fixture
def small_mlp(monkeypatch, tmp_path):
    """Makes the MLP's workload tiny, and every timed stretch one second long."""
    small = Workload("demo", TINY | SMOOTH | {"variants": "mlp"}, width=2, timed_epochs=2)
    monkeypatch.setitem(command.WORKLOADS, "MLP", small)
    monkeypatch.setattr(running, "time", SimpleNamespace(perf_counter=itertools.count().__next__))
    monkeypatch.setattr(tables, "PATH", tmp_path / "figures.json")


@pytest.mark.slow
def test_the_cpu_stands_in_for_an_accelerator(small_mlp):
    (job,) = command.jobs("check", ["MLP"])
    figures = figures_of(job, "cpu")
    assert figures["step_seconds"] == 1 / (2 * 2 * 5)  # Runs, epochs, and batches of 150 rows.
    # A run holds at least the first layer's weights and their two moments.
    weights_and_moments = 3 * 4 * (8 + 24) * 64
    assert weights_and_moments < figures["memory_bytes"] < 2 * figures["estimate_bytes"]
    tables.keep(figures)
    shown = dict(zip(*tables.tables()["checked"], strict=True))
    assert (shown["Agrees with the CPU"], shown["µs a run and step"]) == ("yes", "5e+04")


@pytest.mark.slow
def test_the_cpu_stands_in_for_the_steps_that_only_time(small_mlp, tmp_path):
    wide, _ = command.jobs("widths", ["MLP"])
    tables.keep(figures_of(wide | {"profile": str(tmp_path)}, "cpu"))
    _, row = tables.tables()["timed"]
    assert row == ["cpu", "MLP (ours)", 8, f"{1e6 / (8 * 2 * 5):.3g}"]
    assert list(tmp_path.rglob("*.xplane.pb"))


@pytest.mark.parametrize(
    ("wrong", "expected"),
    [
        ({"after": np.array([300.0, 400.0])}, (0, 1, 0)),  # It trained nothing.
        ({"before": np.array([303.0, 404.0]), "after": np.array([304.0, 404.0])}, (0.01, 0, 0)),
        ({"loss": 2.5}, (0, 0, 0.25)),
        ({"loss": np.nan}, (0, 0, np.nan)),
    ],
)
def test_a_device_that_computes_something_else_is_caught(wrong, expected):
    right = FirstEpoch(np.array([300.0, 400.0]), np.array([301.0, 400.0]), 2.0)
    found = differences(right._replace(**wrong), right)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert not found.are_small()


def test_only_a_process_on_a_real_tpu_may_look_it_up():
    ours, pytorch, _ = command.jobs("pytorch", ["MLP"])
    for job, platform, expected in [
        (ours, "cuda", ("cuda,cpu", "1")),
        (ours, "tpu", ("tpu,cpu", None)),
        (pytorch, "cuda", ("cpu", "1")),
        (pytorch, "tpu", ("cpu", "1")),
    ]:
        variables = command.variables(job, platform)
        assert (variables["JAX_PLATFORMS"], variables.get("TPU_SKIP_MDS_QUERY")) == expected


def test_the_command_goes_on_after_a_failure_and_then_fails(tmp_path, monkeypatch, capsys):
    def run(arguments, timeout, **_):
        job = json.loads(arguments[-2])
        name = job["workload"]
        if name == "ADN":
            raise subprocess.TimeoutExpired(arguments, timeout)
        figures = job | {"device": "card", "agrees": False, "step_seconds": np.nan}
        status = int(name == "MLP")
        return subprocess.CompletedProcess(arguments, status, json.dumps(figures), "no memory")

    monkeypatch.setattr(command.subprocess, "run", run)
    monkeypatch.setattr(tables, "PATH", tmp_path / "figures.json")
    monkeypatch.setattr(tables, "tables", dict)
    assert command.main([]) == 1
    log = capsys.readouterr().err
    assert re.search("ADN.*time ran out.*MLP.*no memory.*Modular.*does not agree", log, re.DOTALL)
    kept = {figures["workload"]: figures["step_seconds"] for figures in tables.load()}
    assert kept == {"ADN, sparse": None, "Modular": None}
