"""Several workers on one machine."""

import threading

import jax
import pytest

import adn_jax as adn
from adn_jax.config.study import check_config
from adn_jax.sweep.groups import group_runs
from adn_jax.sweep.program import Program
from adn_jax.sweep.workers import Workers
from tests.helpers import SMOOTH, all_arrays, assert_close, assert_identical, tiny, train


@pytest.mark.slow
def test_a_seed_is_the_same_alone_and_among_workers():
    sweep, again = (train(tiny({"seeds": 4}), devices=3) for _ in range(2))
    assert [run["seed"] for run in sweep.runs] == [0, 1, 2, 3] and sweep.runs == again.runs
    assert_identical(all_arrays(sweep), all_arrays(again))
    within, other = all_arrays(sweep)["u_u/3"], all_arrays(sweep)["u_u/2"]
    alone = all_arrays(train(tiny({"first_seed": 3})))["u_u/3"]
    assert_identical(within["masks"], alone["masks"])
    assert_close(within, alone, 1e-5)
    assert (within["masks"]["head"]["kernel"] != other["masks"]["head"]["kernel"]).any()


@pytest.mark.slow
def test_seeds_whose_tasks_have_other_numbers_of_rows_train_as_they_do_alone():
    def source(seed):
        return [(x[: 200 + 10 * seed], y[: 200 + 10 * seed]) for x, y in SMOOTH["task.source"]]

    changes = {"task.source": source, "variants": "mlp"}
    both = train(tiny(changes | {"seeds": 2}), devices=2)
    assert both.runs[1:] == train(tiny(changes | {"first_seed": 1})).runs


def test_a_free_worker_takes_the_next_waves_without_waiting_for_a_slow_one(monkeypatch):
    others_done, order = threading.Event(), []

    def pretend(workers, group, runs, device):
        if runs[0].seed == 0:
            assert others_done.wait(60)
        order.append(runs[0].seed)
        if len(order) == 3:
            others_done.set()

    monkeypatch.setattr(Workers, "train", pretend)
    train(tiny({"variants": "mlp", "seeds": 4}), devices=2)
    assert order == [1, 2, 3, 0]


@pytest.mark.parametrize(("room_for", "most_at_once"), [(1.5, 1), (2.5, 2)])
def test_waves_that_do_not_fit_in_memory_together_take_turns(monkeypatch, room_for, most_at_once):
    at_work, counts = [], []

    def pretend(workers, group, runs, device):
        at_work.append(device)
        threading.Event().wait(0.1)
        counts.append(len(at_work))
        at_work.pop()

    config = tiny({"variants": "mlp", "seeds": 4})
    (group,), _ = group_runs(check_config(config))
    monkeypatch.setattr(Workers, "train", pretend)
    train(config, devices=3, memory_gb=room_for * sum(group.footprint) / 1e9)
    assert len(counts) == 4 and max(counts) == most_at_once


@pytest.mark.slow
def test_a_run_in_a_wave_starts_its_next_task_without_waiting_for_the_others():
    changes = {"variants": "mlp", "seeds": 4, "train.target_accuracy": 0.9, "train.max_epochs": 30}
    heard = []
    train(
        tiny(SMOOTH | changes),
        runs_per_device=4,
        on_scalars=lambda run, task, step, scalars: heard.append(task),
    )
    assert heard != sorted(heard)


def test_a_sweep_too_large_for_memory_gets_fewer_workers():
    config = adn.preset("parity1", {"variants": "u_u", "seeds": 8})
    assert "8 wave(s) of 1 for 8 cpu" in adn.dry_run(config, devices=8, memory_gb=100)[1]
    assert "8 wave(s) of 1 for 2 cpu" in adn.dry_run(config, devices=8, memory_gb=1.2)[1]


def test_readings_count_towards_memory():
    changes = {"record.probes": "movement", "model.segments": 100, "train.max_epochs": 500}
    # DWM and the DAM of two tasks, for 64 units, at 1,001 moments.
    recorded = 4 * 3 * 100 * 64 * 1001
    (group,), _ = group_runs(check_config(tiny(changes)))
    assert recorded < group.footprint.record_bytes < 2.1 * recorded
    with pytest.raises(adn.InputError, match="needs about"):
        adn.dry_run(tiny(changes), memory_gb=recorded / 1e9)


@pytest.mark.slow
def test_a_chunk_reuses_its_buffers_and_never_calls_the_host():
    (group,), _ = group_runs(check_config(tiny({"train.engine": "dense"})))
    lowered = Program(group.functions, group.example, group.held, 2).lower(
        "advance", jax.devices()[0]
    )
    text = lowered.compile().as_text()
    assert "while" in text and "input_output_alias" in text and "callback" not in text
