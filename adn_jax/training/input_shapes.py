"""Finds the shape and the type in which a model takes its rows."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from adn_jax.errors import InputError
from adn_jax.models.calling import is_stock
from adn_jax.models.tracing import remembered
from adn_jax.training.setup import Setup

_TRIAL_ROWS = 3
# Tasks hold their rows as float32, which has every whole number below this.
_LARGEST_TOKEN = 2**24


def with_input_form(setup: Setup) -> Setup:
    """Returns the setup with the form of rows that its model needs.

    Rows come flat, unless they have a shape that the model convolves or cannot do without. They
    come as floats, unless the model can take only integers, as an embedding does.
    """
    if is_stock(setup.model.source):
        return setup
    tasks = setup.tasks
    arrays = tasks.x, tasks.contexts, tasks.task_vectors
    shapes = tuple(None if array is None else (array.shape[1], array.dtype) for array in arrays)
    question = shapes, tasks.input_shape, tasks.model_outputs
    shape, takes_integers = remembered(setup.model, question, lambda: _input_form(setup))
    if takes_integers:
        _check_tokens(setup)
    return dataclasses.replace(setup, input_shape=shape, takes_integers=takes_integers)


def _input_form(setup: Setup) -> tuple[tuple[int, ...], bool]:
    shape, can_run = _input_shape(setup)
    if not can_run:
        integer_shape, can_run = _input_shape(dataclasses.replace(setup, takes_integers=True))
        if can_run:
            return integer_shape, True
    return shape, False


def _input_shape(setup: Setup) -> tuple[tuple[int, ...], bool]:
    """Returns the shape to use, and whether the model runs on any shape at all."""
    flat, own_shape = _program(setup), setup.tasks.input_shape
    if own_shape is None or (flat and "conv_general_dilated" not in flat):
        return setup.input_shape, flat is not None
    shaped = _program(dataclasses.replace(setup, input_shape=own_shape))
    can_run = flat is not None or shaped is not None
    return setup.input_shape if flat and not shaped else own_shape, can_run


def _program(setup: Setup) -> str | None:
    """Returns the model's jaxpr as text: empty if its logits do not fit, and None if it fails."""

    def logits(x: jax.Array) -> jax.Array:
        inputs = setup.model_inputs(x, jnp.zeros((), jnp.int32))
        return setup.model.apply(setup.model.init(jax.random.key(0), *inputs), *inputs, None).logits

    rows = jax.ShapeDtypeStruct((_TRIAL_ROWS, setup.tasks.x.shape[1]), jnp.float32)
    try:
        program = jax.make_jaxpr(logits)(rows)
    except Exception:  # If the other forms fail too, `use_model` reports the error.
        return None
    shapes = [getattr(output, "shape", None) for output in program.out_avals]
    return str(program) if shapes == [(_TRIAL_ROWS, setup.tasks.model_outputs)] else ""


def _check_tokens(setup: Setup) -> None:
    tasks, cause = setup.tasks, "the model takes integer tokens"
    if tasks.task_vectors is not None:
        raise InputError(f"{cause}, to which no task vector can be appended; give the tasks none")
    if setup.input_noise is not None:
        raise InputError(f"{cause}, which cannot be noisy; use `input_noise=0`")
    if isinstance(tasks.x, jax.core.Tracer):  # pyright: ignore[reportAttributeAccessIssue]
        return
    x = np.asarray(tasks.x)
    if np.any(x != np.round(x)) or np.abs(x).max() >= _LARGEST_TOKEN:
        raise InputError(
            f"{cause}, but the rows are not all whole numbers below {_LARGEST_TOKEN:,}; "
            "give it such rows, and do not scale them"
        )
