"""Draws Boolean circuits, with the inputs at the bottom and the outputs at the top."""

import textwrap
from collections.abc import Iterable, Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from adn_jax.arithmetic import divide_up
from adn_jax.probes.routing import Circuit, Place, Unit
from adn_jax.report.style import PALETTE, literal, panels

_COLOURS = {"xor": PALETTE[5], "and": PALETTE[1], "or": PALETTE[2]}
_OTHER_GATES = "#DDDDDD"
# A gate's own a and b would be taken for the user's columns.
_WORDS = {"a": "copy", "b": "copy", "a, not b": "and not", "b, not a": "and not"}
_LEGEND_COLUMN_INCHES = 1.35
_NAME_WIDTH = 12  # In characters.
_CHARACTER_INCHES = 0.075


def _short_lines(name: str) -> str:
    return textwrap.fill(name, _NAME_WIDTH, max_lines=3, placeholder="...")


def _label(unit: Unit, show_modules: bool) -> str:
    label = _WORDS.get(unit.gate, unit.gate)
    label += f" ({unit.fidelity:.0%})" if unit.fidelity < 1 else ""
    return label + (f"\nmodule {unit.module}" if show_modules else "")


def _inches(circuit: Circuit, show_modules: bool) -> float:
    """Returns the width at which no two nodes of a row overlap."""
    rows = [list(map(_short_lines, names)) for names in circuit.names]
    for layer in {layer for layer, _ in circuit.units}:
        units = [unit for place, unit in circuit.units.items() if place[0] == layer]
        rows.append([_label(unit, show_modules) for unit in units])
    longest = (max(map(len, "\n".join(row).split("\n"))) for row in rows)
    return _CHARACTER_INCHES * max(len(row) * (2 + n) for row, n in zip(rows, longest, strict=True))


def draw_circuit(ax: Axes, circuit: Circuit, show_modules: bool = False) -> None:
    places = [*((-1, i) for i in range(circuit.inputs)), *sorted(circuit.units)]
    top = max(layer for layer, _ in places) + 1

    def position(place: Place) -> tuple[float, float]:
        row = [other for other in places if other[0] == place[0]]
        return (row.index(place) + 0.5) / len(row), place[0]

    def node(at: tuple[float, float], text: str, colour: str) -> None:
        box = {"boxstyle": "round,pad=0.35", "facecolor": colour, "edgecolor": "#555555"}
        ax.text(*at, literal(text), ha="center", va="center", fontsize=8, bbox=box)

    def wire(start: tuple[float, float], end: tuple[float, float]) -> None:
        ax.plot(*zip(start, end, strict=True), color="#555555", linewidth=1)

    input_names, output_names = circuit.names
    for index, name in enumerate(input_names):
        node(position((-1, index)), _short_lines(name), "white")
    for place, unit in circuit.units.items():
        node(position(place), _label(unit, show_modules), _COLOURS.get(unit.gate, _OTHER_GATES))
        for source in unit.inputs:
            wire(position(source), position(place))
    for index, place in enumerate(circuit.outputs):
        end = (index + 0.5) / len(circuit.outputs), top - 0.3
        node(end, _short_lines(output_names[index]), "white")
        wire(position(place), end)
    ax.set(xlim=(0, 1), ylim=(-1.3, top))
    ax.set_axis_off()


def _add_legend(figure: Figure, circuits: Iterable[Circuit]) -> None:
    gates = sorted({unit.gate for circuit in circuits for unit in circuit.units.values()})
    kinds = {"white": "input or output"}
    for gate in gates:
        kinds[_COLOURS.get(gate, _OTHER_GATES)] = f"{gate} gate" if gate in _COLOURS else "other"
    boxes = [Patch(fc=colour, ec="#555555", label=label) for colour, label in kinds.items()]
    columns = int(figure.get_figwidth() / _LEGEND_COLUMN_INCHES)
    figure.legend(
        handles=boxes, loc="outside lower center", ncols=columns, frameon=False, fontsize=8
    )


def circuit_diagrams(named: Mapping[str, Circuit], show_modules: bool = False) -> Figure:
    """Returns a figure with one panel per circuit.

    Args:
        named: The circuits, by the titles of their panels.
        show_modules: Whether each gate also says which module computes it.

    >>> from adn_jax import probes, tasks
    >>> figure = circuit_diagrams({"true": probes.graph_circuit(tasks.STUDY_GRAPHS["1"])})
    >>> figure.axes[0].get_title()
    'true'
    """
    columns = 2 if len(named) == 4 else min(len(named), 3)
    width = max(4.2, *(_inches(circuit, show_modules) for circuit in named.values()))
    size = width, 4.2 if show_modules else 3
    figure, axes = panels(divide_up(len(named), columns), columns, size=size)
    for ax in axes.flat:
        ax.set_axis_off()
    for ax, (title, circuit) in zip(axes.flat, named.items(), strict=False):
        draw_circuit(ax, circuit, show_modules)
        ax.set_title(literal(title), fontsize=10)
    _add_legend(figure, named.values())
    return figure
