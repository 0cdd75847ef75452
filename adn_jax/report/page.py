"""Writes one self-contained HTML page that compares run folders."""

import base64
import html
import os
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from adn_jax.config.config_dicts import flatten
from adn_jax.config.schema import SETTINGS
from adn_jax.errors import InputError
from adn_jax.report import plots
from adn_jax.report.formats import Table, as_latex, as_markdown
from adn_jax.report.readings import probe_curves
from adn_jax.report.style import figure_bytes, save_figure
from adn_jax.report.tables import has_few_tasks, marked_runs, missing_note, summary_table, tidy_csv
from adn_jax.results.conditions import done, show
from adn_jax.results.entry import Entry
from adn_jax.results.results import Results, load_run
from adn_jax.store.corrections import corrections_of_folder, in_words
from adn_jax.store.files import replacing

_SHORT_CELL = 24
_MARK = '<meta name="generator" content="adn-jax">'
_HEAD = f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">{_MARK}
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>adn-jax report</title><link rel="icon" href="data:,">
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 72rem; margin: auto; padding: 1rem }}
h2 {{ margin-top: 2.5rem; border-bottom: 2px solid #0072b2; overflow-wrap: anywhere }}
.scroll {{ overflow-x: auto; margin: 1rem 0 }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums }}
th, td {{ padding: .25rem .8rem; border-bottom: 1px solid #ddd; text-align: left }}
th, td {{ max-width: 26rem; overflow-wrap: anywhere; vertical-align: top }}
.short {{ white-space: nowrap }}
img {{ max-width: 100%; display: block; margin: 1rem 0 }}
</style></head><body><h1>adn-jax report</h1>
<p>s.d. is the standard deviation over seeds, and s.e. the combined standard error
over splits and seeds. AA is the average accuracy over the tasks trained so
far. Tasks are numbered from 0.</p>"""


def _cell(text: str, tag: str = "td") -> str:
    """Returns an HTML cell. A long value wraps, so that the other columns stay in view."""
    kind = ' class="short"' if len(text) <= _SHORT_CELL else ""
    return f"<{tag}{kind}>{html.escape(text)}</{tag}>"


def _table(table: Table) -> str:
    header = "".join(_cell(name, "th") for name in table[0])
    rows = "".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in table[1:])
    return f'<div class="scroll"><table><tr>{header}</tr>{rows}</table></div>'


def _settings(results: Results) -> dict[str, str]:
    stored = flatten(results.config)
    return {key: show(stored.get(key, setting.default)) for key, setting in SETTINGS.items()}


def _differences(folders: dict[str, Results]) -> Table:
    """Returns a table of the settings that differ between the folders."""
    settings = [_settings(results) for results in folders.values()]
    rows = [[key, *(values.get(key, "") for values in settings)] for key in settings[0]]
    return [["setting", *folders], *(row for row in rows if len(set(row[1:])) > 1)]


def _of_folder(name: str, run: Entry) -> Entry:
    """Puts the folder's name in the run's label, so that folders are not averaged together."""
    if "condition" in run:
        return {**run, "condition": f"{name}: {run['condition']}"}
    return {**run, "variant": f"{name}: {run['variant']}"}


def _figures_of(results: Results) -> dict[str, Figure]:
    figures = plots.main_figures(results)
    tested = [run for run in done(results.runs) if "accuracy" in run]
    if with_matrices := [run for run in tested if not plots.has_only_ends(run)]:
        figures["accuracy_matrices"] = plots.accuracy_matrices(with_matrices)
    if any(run.get("incremental_accuracy") is not None for run in tested):
        figures["incremental_accuracy"] = plots.incremental_accuracy(results)
    if done(results.runs) and (results.path / "runs").is_dir():
        figures["learning_curves"] = plots.learning_curves(results)
    if readings := probe_curves(results):
        figures["probe_curves"] = readings
    return figures


def _image(name: str, figure: Figure) -> str:
    data = base64.b64encode(figure_bytes(figure, "png")).decode()
    width = round(96 * figure.get_figwidth())
    return (
        f'<img alt="{name.replace("_", " ")}" width="{width}" src="data:image/png;base64,{data}">'
    )


def _check_is_ours(page: Path) -> None:
    """Refuses a folder that holds files, unless they are an earlier report."""
    out = page.parent
    is_report = page.is_file() and _MARK.encode() in page.read_bytes()
    if not is_report and out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} holds other files; write the report to a new or empty folder")


def write_report(
    folders: Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    columns: Sequence[str] | None = None,
    percent: bool = False,
) -> Path:
    """Writes report.html, results.csv, table.tex, table.md and the figures of some run folders.

    Args:
        folders: The run folders. If there are several, the page opens with their comparison.
        out: The folder to write into. It must be new, empty, or hold an earlier report.
        columns, percent: As for `summary_table`. They shape table.tex and table.md.

    Returns:
        The path of report.html.

    >>> write_report(["runs/demo"], "reports/demo").name  # doctest: +SKIP
    'report.html'
    """
    paths = list(dict.fromkeys(Path(folder).resolve() for folder in folders))
    distinct = len({path.name for path in paths}) == len(paths)
    loaded = {path.name if distinct else str(path): load_run(path) for path in paths}
    page = Path(out) / "report.html"
    _check_is_ours(page)
    parts = [_HEAD]
    figures: dict[str, Figure] = {}

    def add(named: dict[str, Figure], prefix: str) -> None:
        for name, figure in named.items():
            figures[prefix + name] = figure
            parts.append(_image(name, figure))

    marked = {name: marked_runs(results) for name, results in loaded.items()}
    runs = [
        _of_folder(name, run) if len(loaded) > 1 else run for name in marked for run in marked[name]
    ]
    for_papers = summary_table(runs, columns, percent, per_task=has_few_tasks(runs))
    if len(loaded) > 1:
        parts += ["<h2>Comparison</h2>", _table(summary_table(runs))]
        add(plots.main_figures(runs), "comparison_")
        parts += ["<h3>Settings that differ</h3>", _table(_differences(loaded))]
    for number, (name, results) in enumerate(loaded.items(), 1):
        parts += [f"<h2>{html.escape(name)}</h2>", _table(summary_table(marked[name]))]
        if corrections := corrections_of_folder(results.path, results.content):
            doubt = f"Do not compare its outdated runs with new ones: {in_words(corrections)}."
            parts.append(f"<p>{html.escape(doubt)}</p>")
        if note := missing_note(results):
            parts.append(f"<p>{note}</p>")
        add(_figures_of(results), f"{number}_" if len(loaded) > 1 else "")
        facts = _settings(results) | {key: show(v) for key, v in results.environment.items()}
        details = _table([["setting", "value"], *map(list, facts.items())])
        parts.append(f"<details><summary>Config and environment</summary>{details}</details>")
    texts = {
        page.name: "\n".join([*parts, "</body></html>\n"]),
        "results.csv": tidy_csv(loaded),
        "table.tex": as_latex(for_papers) + "\n",
        "table.md": as_markdown(for_papers) + "\n",
    }
    for name, text in texts.items():
        with replacing(page.with_name(name)) as file:
            file.write(text.encode(errors="replace"))
    for name, figure in figures.items():
        save_figure(figure, page.with_name(name))
    return page
