"""The tables that an experiment prints, and that `experiments.manual` puts into the manual."""

from collections.abc import Sequence

# A table is a header and then its rows, whose cells are Markdown. A string is a whole paragraph.
Table = Sequence[Sequence[object]] | str
Tables = dict[str, Table]  # The keys are the names of the tables' marks in the manual.


def markdown(table: Table) -> str:
    """Formats a table. Unlike `adn.report.as_markdown`, this keeps the markup in its cells."""
    if isinstance(table, str):
        return table
    header, *rows = table
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def print_tables(tables: Tables) -> None:
    for name, table in tables.items():
        print(f"{name}\n{markdown(table)}")


def size_text(size: float) -> str:
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"
