"""Which rows a stream's steps and stretches have, and after which steps it is tested."""

import jax
import jax.numpy as jnp

from adn_jax.arithmetic import divide_up
from adn_jax.tasks import Batch, Split, Tasks, arrivals
from adn_jax.training.setup import Setup
from adn_jax.training.state import Place

STREAM_TESTS = 20  # By default a stream is tested at least about this often.


def batch_at(tasks: Tasks, places: jax.Array) -> Batch:
    """Returns the rows at some places of the stream, with the true task of each."""
    # Batch statistics see the padding too, so it repeats the stream's last rows.
    total = arrivals.length(tasks)
    real = jnp.where(places < total, places, (-1 - places) % total)
    batch = tasks.batch(tasks.train, *arrivals.origins(tasks, real))
    return batch._replace(valid=places < total)


def batch_of_steps(setup: Setup, first: jax.Array, count: int = 1) -> Batch:
    return batch_at(setup.tasks, first * setup.batch_size + jnp.arange(count * setup.batch_size))


def most_steps(setup: Setup) -> int:
    return divide_up(arrivals.most_rows(setup.tasks), setup.batch_size)


def total_steps(setup: Setup) -> jax.Array:
    return divide_up(arrivals.length(setup.tasks), setup.batch_size)


def rows_after(setup: Setup, steps: jax.Array) -> jax.Array:
    return jnp.minimum(steps * setup.batch_size, arrivals.length(setup.tasks))


def _tested_changes(setup: Setup) -> int:
    """Counts the changes before which a test falls, so that forgetting is measured from there."""
    tasks = setup.tasks
    if setup.test_every:
        return 0
    return len(tasks.present) - 1 if tasks.arrivals is None else tasks.arrivals.changes.shape[0]


def longest_epoch(setup: Setup) -> int:
    """Returns the most steps between two tests."""
    steps = most_steps(setup)
    if _tested_changes(setup) + 1 >= STREAM_TESTS:
        return steps
    return min(setup.test_every or divide_up(steps, STREAM_TESTS), steps)


def most_tests(setup: Setup) -> int:
    return divide_up(most_steps(setup), longest_epoch(setup)) + _tested_changes(setup)


def steps_after(setup: Setup, epochs: jax.Array) -> jax.Array:
    """Returns how many batches have arrived after so many epochs."""
    total, every = total_steps(setup), longest_epoch(setup)
    regular = jnp.minimum(jnp.arange(0, most_steps(setup) + every, every), total)
    ends = arrivals.changes(setup.tasks)[: _tested_changes(setup)] // setup.batch_size
    tests = jnp.unique(jnp.append(regular, ends), size=most_tests(setup) + 1, fill_value=total)
    return tests[epochs]


def stretch_sample(setup: Setup, place: Place, task: jax.Array) -> Split:
    """Returns the latest rows that the current stretch has trained on, and none of other tasks."""
    first, end = (rows_after(setup, steps) for steps in (place.begun, place.trained))
    size = min(setup.sample_rows, arrivals.most_rows(setup.tasks))
    is_own = jnp.arange(setup.tasks.num_cues) == task
    places = jnp.broadcast_to(jnp.maximum(end - 1 - jnp.arange(size), first), (len(is_own), size))
    return arrivals.rows_at(setup.tasks, places, is_own * jnp.minimum(end - first, size))


def rows_by_found_task(setup: Setup, place: Place) -> Split:
    """Returns each found task's rows up to the latest change, with the latest first."""
    steps, size, count = jnp.arange(len(place.starts)), setup.batch_size, setup.tasks.num_cues
    owners = place.starts[jax.lax.cummax(jnp.where(place.starts >= 0, steps, 0))]
    owners = jnp.where(steps < place.decided, owners, count)
    rows = rows_after(setup, steps + 1) - rows_after(setup, steps)
    counts, own_steps = (jnp.bincount(owners, own, length=count) for own in (rows, None))
    capacity = setup.tasks.train.capacity
    step, row = jnp.divmod(jnp.maximum(counts[:, None] - 1 - jnp.arange(capacity), 0), size)
    places = jnp.argsort(owners)[(jnp.cumsum(own_steps) - own_steps)[:, None] + step] * size + row
    places = jnp.where(counts[:, None] > 0, places, 0)
    return arrivals.rows_at(setup.tasks, places, jnp.minimum(counts, capacity))
