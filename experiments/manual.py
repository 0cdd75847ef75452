"""`python -m experiments.manual` rewrites the manual's tables from the saved results.

Each table goes between the marks `<!-- NAME -->` and `<!-- /NAME -->`, on whichever page has them.
Nothing is trained, measured or drawn.
"""

import importlib
import re
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

from experiments.common.files import ROOT
from experiments.common.tables import Tables, markdown

STUDIES = ("dendrites", "modular", "strategies", "streams", "images", "tables", "benchmarks")
MARKED = re.compile(r"<!-- (?P<name>[^\n]+) -->\n.*?<!-- /(?P=name) -->", re.DOTALL)


def modules_of(study: str) -> list[ModuleType]:
    """Imports the modules that a study's package lists as its `EXPERIMENTS`."""
    package = importlib.import_module(f"experiments.{study}")
    return [importlib.import_module(f"{package.__name__}.{name}") for name in package.EXPERIMENTS]


def all_tables() -> Tables:
    tables: Tables = {}
    for study in STUDIES:
        for module in modules_of(study):
            own = module.tables() if hasattr(module, "tables") else {}
            if taken := own.keys() & tables.keys():
                raise LookupError(
                    f"two tables are named '{min(taken)}'; rename {module.__name__}'s"
                )
            tables |= own
    return tables


def read_pages() -> dict[Path, str]:
    paths = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("experiments/**/README.md")]
    return {path: path.read_text(encoding="utf-8") for path in sorted(paths)}


def with_tables(pages: Mapping[Path, str], tables: Tables) -> dict[Path, str]:
    """Returns the text of each page with every table put between its marks."""
    marks = {match["name"] for text in pages.values() for match in MARKED.finditer(text)}
    if unplaced := tables.keys() - marks:
        raise LookupError(f"no page has marks for the table '{min(unplaced)}'; add them")
    if unfilled := marks - tables.keys():
        raise LookupError(f"no experiment makes the table '{min(unfilled)}'; remove its marks")

    def filled(match: re.Match[str]) -> str:
        name = match["name"]
        return f"<!-- {name} -->\n{markdown(tables[name])}<!-- /{name} -->"

    return {path: MARKED.sub(filled, text) for path, text in pages.items()}


def main() -> None:
    pages = read_pages()
    for path, text in with_tables(pages, all_tables()).items():
        if text != pages[path]:
            path.write_text(text, encoding="utf-8")
            print(f"rewrote {path.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
