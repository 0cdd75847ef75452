"""Boolean functions as tasks."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adn_jax.errors import InputError
from adn_jax.losses import DONT_CARE
from adn_jax.randomness import Purpose, host_rng
from adn_jax.tasks.assembly import Rows, assemble, split_rows
from adn_jax.tasks.graphs import STUDY_GRAPHS, FunctionGraph, random_graph
from adn_jax.tasks.sequence import Names, Tasks


class BooleanFunction(NamedTuple):
    """A whole or partial truth table, with the graph that computes it if that is known."""

    name: str
    x: np.ndarray
    y: np.ndarray
    graph: FunctionGraph | None = None
    input_names: tuple[str, ...] | None = None
    output_names: tuple[str, ...] | None = None
    dont_care: np.ndarray | None = None  # [row, output]. It is None if every output matters.

    @classmethod
    def from_graph(cls, name: str, graph: FunctionGraph) -> "BooleanFunction":
        return cls(name, *graph.truth_table(), graph, graph.inputs, graph.outputs)


def named_function(graph_name: str) -> BooleanFunction:
    """Returns the study's graph `1`, `2` or `3`, or a seeded random graph such as `random7`."""
    if seed := re.fullmatch(r"random(\d{1,9})", graph_name):
        return BooleanFunction.from_graph(graph_name, random_graph(int(seed[1])))
    if graph_name not in STUDY_GRAPHS:
        raise InputError(
            f"`graph_name` has '{graph_name}'; use 1, 2, 3, or a seeded one like random7"
        )
    return BooleanFunction.from_graph(graph_name, STUDY_GRAPHS[graph_name])


def boolean_tasks(
    functions: Sequence[BooleanFunction], train_fraction: float, split_seed: int
) -> Tasks:
    """Makes one task of each truth table, and splits each table on its own.

    All training fractions below 1 give the same shapes, so a sweep over them compiles once. At 1,
    the whole table serves as training, validation and test rows.
    """
    first = functions[0]
    is_whole = train_fraction == 1
    splits = []
    start = 0
    for task, (name, x, y, *_, dont_care) in enumerate(functions):
        if (x.shape[1], y.shape[1]) != (first.x.shape[1], first.y.shape[1]):
            raise InputError(
                f"{name} has {x.shape[1]} inputs and {y.shape[1]} outputs, but {first.name} has "
                f"{first.x.shape[1]} and {first.y.shape[1]}; give all tasks the same widths"
            )
        rng = host_rng(split_seed, Purpose.SPLIT, task)
        table = Rows(
            start + np.arange(len(x)), y if dont_care is None else np.where(dont_care, DONT_CARE, y)
        )
        try:
            splits.append((table,) * 3 if is_whole else split_rows(table, train_fraction, rng))
        except InputError as error:
            raise InputError(
                f"task {name}: {error}; `train_fraction=1` fits the whole table"
            ) from None
        start += len(x)
    rows = max(len(function.x) for function in functions)
    has_dont_cares = any(function.dont_care is not None for function in functions)
    return assemble(
        np.concatenate([function.x for function in functions]),
        splits,
        capacities=None if is_whole else (rows, rows // 2, rows // 2),
        is_whole=is_whole,
        is_boolean=True,
        outputs=first.y.shape[1],
        loss="masked_binary_cross_entropy" if has_dont_cares else "binary_cross_entropy",
        names=Names(
            _in_common([function.input_names for function in functions]),
            _in_common([function.output_names for function in functions]),
        ),
    )


def _in_common(names: Sequence[Sequence[str] | None]) -> tuple[str, ...]:
    """Returns the names that every function has. Otherwise the columns go by position."""
    spellings = {tuple(name.lower() for name in own or ()) for own in names}
    return spellings.pop() if len(spellings) == 1 else ()
