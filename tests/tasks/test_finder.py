"""The finder of tasks, and the order of a stream."""

import jax
import numpy as np
import optax
import pytest

import adn_jax as adn
from adn_jax.tasks import Batch
from adn_jax.tasks.finder import Found, Moments

RNG = np.random.default_rng(0)


def stretches(parts, batch_size=32, room=8, **order):
    """Returns the found task of each stretch, and the last state."""
    tasks = adn.tasks.labelled_tasks(parts, 0.95, 0)
    tasks = adn.tasks.arrivals.in_order_of_data(tasks).replace(clusters=room)
    tasks = adn.tasks.as_stream(tasks, **order) if order else tasks
    options = {"protocol": "stream", "batch_size": batch_size, "test_every": 10**6}
    learner = adn.learner(adn.models.MLP(tasks.outputs, (2,)), optax.sgd(0.0), **options)
    state, _ = learner.epoch(learner.init(jax.random.key(0), tasks), tasks)
    starts = np.asarray(state.place.starts)
    return starts[starts >= 0].tolist(), state


def coins(rows):
    return RNG.integers(2, size=rows)


def blob(centre, rows=3000, features=20):
    return RNG.normal(size=(rows, features)) + 3 * (np.arange(features) % 5 == centre), coins(rows)


def test_moments_of_parts_add_up_to_those_of_the_whole_even_far_from_zero():
    x = (RNG.normal(size=(90, 2)) + np.array([0, 1e6])).astype(np.float32)
    labels, valid = coins(90), np.arange(90) < 80
    parts = [Batch(x[rows], labels[rows], valid[rows], 0) for rows in (slice(50), slice(50, 90))]
    whole = Moments.of(parts[0], 2).plus(Moments.of(parts[1], 2))
    values = np.c_[x, np.eye(2)[labels]][:80]
    assert whole.rows == 80
    np.testing.assert_allclose(whole.mean, values.mean(axis=0), rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(whole.variance, values.var(axis=0), rtol=0.05)


ROWS = 40_000
UNCHANGING = {
    "rare flags": lambda: RNG.random((ROWS, 100)) < 0.03,
    "one feature": lambda: RNG.normal(size=(ROWS, 1)),
    "heavy tails": lambda: RNG.lognormal(0, 2, (ROWS, 5)),
    "a rising count": lambda: np.c_[np.arange(ROWS), RNG.normal(size=(ROWS, 3))],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", UNCHANGING)
def test_one_unchanging_task_is_found_once(name):
    assert stretches([(UNCHANGING[name](), coins(ROWS))])[0] == [0]


@pytest.mark.slow
@pytest.mark.parametrize("days", [1, 1000])
def test_a_date_column_hides_no_other(days):
    parts = [
        (np.c_[20240101 + RNG.integers(days, size=3000), x], y) for x, y in map(blob, range(3))
    ]
    assert stretches(parts)[0] == [0, 1, 2]


@pytest.mark.slow
def test_new_classes_on_the_same_inputs_are_a_new_task():
    parts = [(blob(0)[0], 10 * task + RNG.integers(10, size=3000)) for task in range(4)]
    assert stretches(parts)[0] == [0, 1, 2, 3]


@pytest.mark.slow
def test_a_task_between_two_others_is_no_blend_of_them():
    parts = [(RNG.normal(centre, size=(1000, 1)), coins(1000)) for centre in (0, 4, 8, 6)]
    assert stretches(parts)[0] == [0, 1, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize(("batch_size", "fade"), [(1, 0), (32, 0), (16, 1000), (128, 1000)])
def test_tasks_are_known_again_whatever_their_length_and_however_they_change(batch_size, fade):
    visits, rows = [0, 1, 2, 0, 3, 1], [2000, 4000, 3000]
    parts = [blob(centre, 8000) for centre in range(4)]
    assert stretches(parts, batch_size, visits=visits, visit_rows=rows, fade=fade)[0] == visits


@pytest.mark.slow
def test_once_the_room_is_full_further_tasks_share_the_spare_place():
    found, state = stretches([blob(own) for own in range(4)], room=2, visits=[0, 1, 2, 3, 0])
    assert found == [0, 1, 2, 0] and state.inference.is_full and state.inference.found == 2
    np.testing.assert_allclose(state.inference.means[:, :4], 3 * np.eye(4)[[0, 1, 3]], atol=0.15)


def test_a_fade_mixes_the_rows_around_a_change_and_brings_each_once_in_its_order():
    tasks = adn.tasks.as_stream(adn.tasks.parity(0, num_tasks=2, num_samples=10_000), fade=4000)
    task, position, changes = tasks.arrivals
    assert changes.tolist() == [4000]
    for own in (0, 1):
        assert position[task == own].tolist() == list(range(6000))
    shares = task.reshape(12, 1000).mean(axis=1)
    np.testing.assert_allclose(shares, np.clip((np.arange(12) - 3.5) / 4, 0, 1), atol=0.05)


@pytest.mark.parametrize(
    ("order", "message"),
    [
        ({"visits": [0, 2]}, "from 0 to 1"),
        ({"visits": [1]}, "leaves out task 0"),
        ({"visits": [0, 1, 0], "visit_rows": [40]}, "task 0 has 60 training rows"),
        ({"visit_rows": [5, 5, 5]}, "3 lengths for 2 visits"),
        ({"fade": 61}, "longer than a visit of 60 rows"),
    ],
)
def test_an_impossible_order_is_refused(order, message):
    with pytest.raises(adn.InputError, match=message):
        adn.tasks.as_stream(adn.tasks.parity(0, num_tasks=2, num_samples=100), **order)


def test_no_task_is_the_mean_of_a_single_row():
    def of(rows, value):
        return Moments.of(
            Batch(np.full((rows, 2), value), np.zeros(rows, int), np.ones(rows, bool), 0), 2
        )

    found = Found.empty(3, 2, 2).given(of(100, 0.0))
    assert found.given(of(1, 5.0)).found == 1 and found.given(of(8, 5.0)).found == 2
