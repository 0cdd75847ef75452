"""The saved figures, and the tables of `docs/accelerators.md`."""

import json
from typing import Any

from experiments.benchmarks.saved import RESULTS, Figures
from experiments.common.files import write_json
from experiments.common.tables import Table, Tables

PATH = RESULTS / "accelerators.json"


def load() -> list[Figures]:
    return json.loads(PATH.read_text())["measurements"] if PATH.exists() else []


def _is_check(figures: Figures) -> bool:
    return figures["step"] == "check"


def _program(figures: Figures) -> str:
    libraries = {None: "ours", False: "PyTorch", True: "PyTorch, compiled"}
    return libraries[figures.get("compiled")]


def _identity(figures: Figures) -> tuple[object, ...]:
    timing = ("", 0) if _is_check(figures) else (_program(figures), figures["width"])
    return figures["device"], figures["workload"], *timing


def keep(figures: Figures) -> None:
    """Saves figures, in place of any earlier ones of the same workload and device."""
    others = [saved for saved in load() if _identity(saved) != _identity(figures)]
    write_json(PATH, {"measurements": sorted([*others, figures], key=_identity)})


def _megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f}" if size >= 1e7 else f"{size / 1e6:.2g}"


def _number(value: float | None, form: str, scale: float = 1) -> str:
    return "NaN" if value is None else format(scale * value, form)


def checked_row(figures: Figures) -> dict[str, Any]:
    return {
        "Device": figures["device"],
        "JAX": figures["jax"],
        "Program": figures["workload"],
        "Runs": figures["width"],
        "Agrees with the CPU": "yes" if figures["agrees"] else "**no**",
        "Difference in the update": _number(figures["differences"]["update"], ".1e"),
        "In the loss": _number(figures["differences"]["loss"], ".1e"),
        "µs a run and step": _number(figures["step_seconds"], ".3g", scale=1e6),
        "MB a run": _megabytes(figures["memory_bytes"]),
        "Our estimate": _megabytes(figures["estimate_bytes"]),
    }


def timed_row(figures: Figures) -> dict[str, Any]:
    return {
        "Device": figures["device"],
        "Program": f"{figures['workload']} ({_program(figures)})",
        "Runs": figures["width"],
        "µs a run and step": _number(figures["step_seconds"], ".3g", scale=1e6),
    }


def _as_table(rows: list[dict[str, Any]]) -> Table:
    if not rows:
        return "Nothing has been measured.\n"
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def tables() -> Tables:
    saved = load()
    return {
        "checked": _as_table([checked_row(own) for own in saved if _is_check(own)]),
        "timed": _as_table([timed_row(own) for own in saved if not _is_check(own)]),
    }
