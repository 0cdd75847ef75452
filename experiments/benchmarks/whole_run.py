"""Times a whole sweep as users run it: `python whole_run.py '[PRESET, CHANGES]'`."""

import json
import sys
import tempfile
import time
from typing import Any

import jax
import numpy as np

import adn_jax as adn


def _covered(spans: list[tuple[float, float]]) -> float:
    """Returns the time that lies within any of the spans, which may overlap."""
    total = reached = 0.0
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def _epoch_seconds(heard: dict[int, float], skipped: int) -> float:
    """Times an epoch from when each was reported. Reports come in chunks, so whole chunks count."""
    ends = [epoch for epoch in heard if heard.get(epoch + 1, np.inf) - heard[epoch] > 0.02]
    first, last = min(epoch for epoch in ends if epoch >= skipped), ends[-1]
    return (heard[last] - heard[first]) / (last - first)


def time_sweep(preset: str, changes: dict[str, Any], skipped: int | None = None) -> dict[str, Any]:
    """Runs a sweep. With `skipped`, it also times the first seed's epochs after that many."""
    compiling: list[tuple[float, float]] = []
    heard: dict[int, float] = {}

    def note(event: str, start: float, end: float, **_: Any) -> None:
        if event.endswith("backend_compile_duration"):
            compiling.append((start, end))

    def listen(run: Any, task: int, epoch: int, scalars: dict[str, float]) -> None:
        if run.seed == 0:
            heard[epoch] = time.perf_counter()

    jax.monitoring.register_event_time_span_listener(note)
    with tempfile.TemporaryDirectory() as folder:
        listener = None if skipped is None else listen
        runs = adn.run(adn.preset(preset, changes), folder, quiet=True, on_scalars=listener).runs
    figures = {
        "engine": runs[0]["engine"],
        "epochs": int(sum(np.sum(run["epochs"]) for run in runs)),
        "compile_seconds": _covered(compiling),
        "compilations": len(compiling),
    }
    return (
        figures if skipped is None else figures | {"epoch_seconds": _epoch_seconds(heard, skipped)}
    )


if __name__ == "__main__":
    print(json.dumps(time_sweep(*json.loads(sys.argv[1]))))
