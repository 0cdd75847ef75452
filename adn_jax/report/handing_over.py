"""Writes a trained modular net's circuits to files, and checks them against net and table."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from adn_jax.models import Modular, Variables, forward
from adn_jax.probes.routing import Circuit
from adn_jax.store.files import replacing
from adn_jax.tasks.boolean import BooleanFunction
from adn_jax.tasks.graphs import all_inputs


class Agreement(NamedTuple):
    """Counts the rows on which all of a circuit's outputs equal the net's, and the table's."""

    with_net: int
    all_rows: int
    with_table: int
    table_rows: int

    def __str__(self) -> str:
        return (
            f"agrees with the net on {self.with_net} of {self.all_rows} rows, "
            f"and with the table on {self.with_table} of {self.table_rows}"
        )


def agreement(
    circuit: Circuit, model: Modular, variables: Variables, task: int, function: BooleanFunction
) -> Agreement:
    """Compares a circuit with its net on all possible inputs, and with the table on its rows."""
    x = all_inputs(circuit.inputs)
    logits, _ = forward(model, variables, jnp.asarray(x, jnp.float32), jnp.asarray(task))
    with_net = np.all(circuit(x) == (np.asarray(logits) > 0), axis=1)
    is_right = circuit(function.x) == function.y
    if function.dont_care is not None:
        is_right |= function.dont_care
    with_table = is_right.all(axis=1)
    return Agreement(int(with_net.sum()), len(x), int(with_table.sum()), len(function.x))


def write_circuits(
    folder: Path, run: str, circuits: Sequence[Circuit], agreements: Sequence[Agreement]
) -> list[str]:
    """Writes each task's formulas, Verilog and BLIF. Returns the formulas, with headings."""
    texts = []
    for task, (circuit, agrees) in enumerate(zip(circuits, agreements, strict=True)):
        stem = f"{run}-task{task}"
        texts.append(f"# {stem}: {agrees}\n{circuit.formulas()}\n")
        module = f"task{task}"
        files = {"txt": texts[-1], "v": circuit.verilog(module), "blif": circuit.blif(module)}
        for ending, text in files.items():
            with replacing(folder / f"{stem}.{ending}") as file:
                file.write(text.encode())
    return texts
