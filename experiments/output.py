"""Where experiments put their figures and tables."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

import adn_jax as adn
from experiments.harness import ROOT


def save(figure: Figure, name: str) -> None:
    print(adn.report.save_figure(figure, ROOT / "figures" / name))


def publish(page: str, name: str, table: Sequence[Sequence[object]]) -> None:
    """Prints a table, and puts it between the marks `name` of `docs/page.md`."""
    rows = [table[0], ["---"] * len(table[0]), *table[1:]]
    text = "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)
    publish_text(ROOT / "docs" / f"{page}.md", name, text)


def publish_text(path: Path, name: str, text: str) -> None:
    print(text)
    start, end = f"<!-- {name} -->\n", f"<!-- /{name} -->"
    before, _, rest = path.read_text().partition(start)
    if end not in rest:
        raise LookupError(f"{path} has no marks for '{name}'")
    path.write_text(before + start + text + rest[rest.index(end) :])
