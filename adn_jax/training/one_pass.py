"""Takes a stream from one test to the next, in pieces that each train one found task.

A batch is scored as it arrives, and then trains. From a block that alarms the finder, batches are
only scored until it has decided. They then train the task that it has given them to.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from adn_jax.arithmetic import divide_up
from adn_jax.strategies.hooks import acts_by_task
from adn_jax.tasks import Batch, arrivals
from adn_jax.tasks.finder import BLOCK_ROWS, Found, Moments, is_alarming
from adn_jax.training import batches, boundaries, inferring, timetable
from adn_jax.training.finding import as_found, put_back
from adn_jax.training.lessons import trainable_params
from adn_jax.training.setup import Setup, Steps, Totals, counted_loop
from adn_jax.training.state import Place, State

# A strategy's `end_epoch` is first called after so many rows of a stretch, whose end is unknown.
SETTLING_ROWS = 512
_DECIDING_BLOCKS = 2  # The alarming block may hold rows of both tasks, so the next ones decide.
_NEVER = 2**30
Carry = tuple[State, Totals]
# These are the batches that have arrived, the alarm, and the current task's and the held moments.
Watch = tuple[jax.Array, jax.Array, Moments, Moments]


def follows_tasks(setup: Setup) -> bool:
    """Whether it matters to the learner under which task a batch trains."""
    return setup.knows_task or acts_by_task(setup.strategy)


def _block_steps(setup: Setup) -> int:
    return divide_up(BLOCK_ROWS, setup.batch_size)


def doubting_steps(setup: Setup) -> int:
    """Returns how many batches arrive from an alarm up to the decision."""
    return 1 + _DECIDING_BLOCKS * _block_steps(setup)


def first_place(setup: Setup, found: Found) -> Place:
    tasks, zero, known_from = setup.tasks, jnp.zeros((), jnp.int32), None
    if setup.seen_classes is not None:
        places = jnp.minimum(jnp.arange(arrivals.most_rows(tasks)), arrivals.length(tasks) - 1)
        labels = jnp.asarray(tasks.train.labels)[arrivals.origins(tasks, places)]
        known_from = jnp.full(tasks.outputs, _NEVER).at[labels].min(places // setup.batch_size + 1)
        if tasks.earlier_classes is not None:
            known_from = jnp.where(tasks.earlier_classes, 0, known_from)
    return Place(
        arrived=zero,
        trained=zero,
        alarm=zero + _NEVER,
        held=Moments.empty(found.moments.mean.shape[1]),
        begun=zero,
        decided=zero,
        is_settled=jnp.zeros((), bool),
        starts=jnp.full(timetable.most_steps(setup), -1, jnp.int32).at[0].set(found.task),
        scores=jnp.zeros(tasks.num_tasks),
        known_from=known_from,
    )


def _is_due(setup: Setup, arrived: jax.Array, alarm: jax.Array) -> jax.Array:
    """Tells whether the finder must now decide on an alarm."""
    last = jnp.minimum(alarm + doubting_steps(setup), timetable.total_steps(setup))
    return (alarm < _NEVER) & (arrived >= last)


def _settling_step(setup: Setup, place: Place) -> jax.Array:
    waits = ~place.is_settled & (setup.strategy.end_epoch is not None)
    return jnp.where(waits, place.begun + divide_up(SETTLING_ROWS, setup.batch_size), _NEVER)


def _after_arrivals(setup: Setup, state: State, stop: jax.Array) -> State:
    """Shows the finder each block that is complete, until `stop` or until something must happen."""
    place, found, steps = state.place, state.inference, _block_steps(setup)
    assert place is not None
    calm_stop = jnp.minimum(stop, _settling_step(setup, place))

    def limit(alarm: jax.Array) -> jax.Array:
        return jnp.where(alarm < _NEVER, stop, calm_stop)

    def goes_on(watch: Watch) -> jax.Array:
        arrived, alarm, *_ = watch
        return (arrived < limit(alarm)) & ~_is_due(setup, arrived, alarm)

    def next_block(watch: Watch) -> Watch:
        arrived, alarm, current, held = watch
        first = arrived - arrived % steps
        end = jnp.minimum(first + steps, timetable.total_steps(setup))
        block = Moments.of(timetable.batch_of_steps(setup, first, steps), setup.tasks.outputs)
        is_complete, doubts = end <= limit(alarm), alarm < _NEVER
        alarms = is_complete & ~doubts & is_alarming(current, block)

        def with_block(moments: Moments, joins: jax.Array) -> Moments:
            return jax.tree.map(functools.partial(jnp.where, joins), moments.plus(block), moments)

        return (
            jnp.minimum(end, limit(alarm)),
            jnp.where(alarms, end - 1, alarm),
            with_block(current, is_complete & ~doubts & ~alarms),
            with_block(held, is_complete & doubts),
        )

    watch = place.arrived, place.alarm, found.of_task(found.task), place.held
    arrived, alarm, current, held = jax.lax.while_loop(goes_on, next_block, watch)
    place = place._replace(arrived=arrived, alarm=alarm, held=held)
    return state.replace(place=place, inference=found.with_current(current))


def _next_scored_apart(setup: Setup, place: Place) -> jax.Array:
    """Returns the next step that does not train on what it must be scored on."""
    if setup.strategy.replace_batch or setup.input_noise is not None:
        return place.arrived
    if place.known_from is None:
        return jnp.array(_NEVER)
    # A hidden class is known only once its first batch has been scored.
    return jnp.min(place.known_from - 1, where=place.known_from > place.arrived, initial=_NEVER)


def _released(setup: Setup, place: Place) -> jax.Array:
    """Returns the number of batches that have arrived, and are not held back."""
    return jnp.minimum(place.arrived, place.alarm) if follows_tasks(setup) else place.arrived


def _no_totals(setup: Setup) -> Totals:
    return Totals(jnp.zeros(setup.tasks.num_tasks), jnp.zeros(setup.tasks.num_tasks))


def _by_true_task(setup: Setup, step: jax.Array, so_far: Totals, rows: Totals) -> Totals:
    task = timetable.batch_of_steps(setup, step).task
    return jax.tree.map(lambda sums, own: sums.at[task].add(own), so_far, rows)


def _most_steps(setup: Setup) -> int | None:
    return doubting_steps(setup) + 1 if setup.is_differentiated else None


def _trained(setup: Setup, state: State, end: jax.Array) -> Carry:
    """Trains the found task up to the step `end`. The totals are of the batches not yet scored."""
    place, (own, seen) = state.place, as_found(setup, state)
    assert place is not None
    count = end - place.trained

    def key(index: jax.Array) -> jax.Array:
        return batches.step_key(state.replace(epoch=0), place.trained + index)

    def batch(index: jax.Array) -> Batch:
        drawn = timetable.batch_of_steps(setup, place.trained + index)._replace(task=seen.task)
        return batches.with_noise(setup, drawn, key(index))

    def tally(so_far: Totals, index: jax.Array, rows: Totals) -> Totals:
        if setup.strategy.replace_batch:
            return so_far
        step = place.trained + index
        rows = jax.tree.map(lambda own: jnp.where(step >= place.arrived, own, 0), rows)
        return _by_true_task(setup, step, so_far, rows)

    def schedule(share: jax.Array) -> jax.Array:
        assert setup.schedule is not None
        taken = place.trained + share * count
        return jnp.asarray(setup.schedule(taken / timetable.total_steps(setup)))

    own = dataclasses.replace(own, max_epochs=1, schedule=setup.schedule and schedule)
    seen = seen.replace(epoch=jnp.zeros_like(seen.epoch))
    trainable = trainable_params(own, seen)
    steps = Steps(count, batch, key, trainable, _most_steps(setup), tally, _no_totals(setup))
    seen, totals = setup.engine.train_steps(own, seen, steps)
    return put_back(setup, state, seen), totals


def _scored(setup: Setup, state: State, first: jax.Array, totals: Totals) -> Totals:
    """Adds the batches from `first` on, which have arrived but must wait, under the old cues."""
    place, (own, seen) = state.place, as_found(setup, state)
    assert place is not None

    def add(index: jax.Array, so_far: Totals) -> Totals:
        batch = timetable.batch_of_steps(setup, first + index)
        logits, _ = setup.engine.predictor(own, seen, seen.task)(batch.x)
        on_arrival = setup.during(state.replace(place=place._replace(arrived=first + index)))
        _, rows = setup.batch_loss(logits, batch)  # The loss of a hidden class would be infinite.
        rows = rows._replace(score=on_arrival.batch_loss(logits, batch)[1].score)
        return _by_true_task(setup, first + index, so_far, rows)

    return counted_loop(place.arrived - first, _most_steps(setup), add, totals)


def _when(holds: jax.Array, change: Callable[[State], State], state: State) -> State:
    return jax.lax.cond(holds, change, lambda same: same, state)


def _after_decision(setup: Setup, state: State, is_tested: jax.Array) -> State:
    """Lets the finder decide if it must, and calls the hooks that are then due."""
    place, found = state.place, state.inference._replace(summaries=None)
    assert place is not None
    is_due = _is_due(setup, place.arrived, place.alarm)
    decided: Found = jax.lax.cond(is_due, found.given, lambda _: found, place.held)
    changes = decided.task != found.task
    is_over = ~changes & (place.trained == timetable.total_steps(setup))
    closes, settles = changes | is_over, place.trained >= _settling_step(setup, place)

    def end_epoch(state: State) -> State:
        return boundaries.end_epoch(setup, state, closes, jnp.where(closes, 1, 0.5))[0]

    def start(state: State) -> State:
        if setup.reset_optimizer:
            state = state.replace(opt_state=setup.optimizer.init(state.params))
        return boundaries.start(setup, state)

    if setup.strategy.end_epoch:
        state = _when(closes | settles, end_epoch, state)
    state = _when(closes, functools.partial(boundaries.end, setup), state)
    if setup.inference is not None:
        summarise = functools.partial(inferring.with_summaries, setup, is_over=closes)
        state = _when(closes | is_tested, summarise, state)
    first_step = jnp.where(changes, place.alarm, _NEVER)
    kept = {name: getattr(state.inference, name) for name in ("ended", "summaries", "summarised")}
    place = place._replace(
        alarm=jnp.where(is_due, _NEVER, place.alarm),
        held=jax.tree.map(lambda own: jnp.where(is_due, 0, own), place.held),
        begun=jnp.where(changes, place.alarm, place.begun),
        decided=jnp.where(changes, place.arrived, place.decided),
        is_settled=~changes & (place.is_settled | settles),
        starts=place.starts.at[first_step].set(decided.task, mode="drop"),
    )
    state = state.replace(inference=decided._replace(**kept), place=place)
    if not follows_tasks(setup):
        return state
    return _when(changes, start, state)


def _piece(setup: Setup, stop: jax.Array, carry: Carry) -> Carry:
    state, so_far = carry
    assert state.place is not None
    first, apart = state.place.arrived, _next_scored_apart(setup, state.place)
    last = jnp.minimum(stop, (first if setup.is_differentiated else apart) + 1)
    later = _after_arrivals(setup, state, last)
    assert later.place is not None
    end = jnp.minimum(_released(setup, later.place), apart)
    # Training must not see what the finder has learned from the piece's later rows.
    state, totals = _trained(setup, state, end)
    state = state.replace(inference=later.inference, place=later.place._replace(trained=end))
    totals = _scored(setup, state, jnp.maximum(first, end), totals)
    state = _after_decision(setup, state, later.place.arrived == stop)
    return state, jax.tree.map(jnp.add, so_far, totals)


def up_to(setup: Setup, state: State, stop: jax.Array) -> Carry:
    """Lets batches arrive up to the step `stop`, and trains all that are not held back."""

    def goes_on(carry: Carry) -> jax.Array:
        place = carry[0].place
        assert place is not None
        return (place.arrived < stop) | (place.trained < _released(setup, place))

    piece, carry = functools.partial(_piece, setup, stop), (state, _no_totals(setup))
    if setup.is_differentiated:
        # A gradient needs a loop of fixed length, and so pieces of one arrival at most.
        def if_due(_: int, carry: Carry) -> Carry:
            return jax.lax.cond(goes_on(carry), piece, lambda same: same, carry)

        state, totals = jax.lax.fori_loop(0, 2 * timetable.longest_epoch(setup) + 2, if_due, carry)
    else:
        state, totals = jax.lax.while_loop(goes_on, piece, carry)
    assert state.place is not None
    place = state.place._replace(scores=state.place.scores + totals.score)
    return state.replace(place=place), totals.summed()
