"""Runs a whole sweep as users do, for `processes.measure` to time."""

import tempfile
from typing import Any

import jax
import numpy as np

import adn_jax as adn


def covered(spans: list[tuple[float, float]]) -> float:
    """Returns the time that lies within any of the spans, which may overlap."""
    total = reached = 0.0
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def time_sweep(preset: str, changes: dict[str, Any]) -> dict[str, Any]:
    """Runs a sweep, and returns its engine, its epochs and what it spent on compiling."""
    compiling: list[tuple[float, float]] = []

    def note(event: str, start: float, end: float, **_: Any) -> None:
        if event.endswith("backend_compile_duration"):
            compiling.append((start, end))

    jax.monitoring.register_event_time_span_listener(note)
    with tempfile.TemporaryDirectory() as folder:
        runs = adn.run(adn.preset(preset, changes), folder, quiet=True).runs
    return {
        "engine": runs[0]["engine"],
        "epochs": int(sum(np.sum(run["epochs"]) for run in runs)),
        "compile_seconds": covered(compiling),
        "compilations": len(compiling),
    }
