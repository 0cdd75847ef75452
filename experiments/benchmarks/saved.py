"""The saved measurements, from which the tables are made."""

import importlib.metadata
import json
import platform
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from experiments.benchmarks.processes import cores
from experiments.common.files import write_json

RESULTS = Path(__file__).parent / "results"
PACKAGES = ("adn-jax", "jax", "jaxlib", "flax", "optax", "numpy")
Figures = dict[str, Any]


def environment() -> dict[str, Any]:
    """Describes this machine. Each of its cores counts as a device."""
    versions = {package: importlib.metadata.version(package) for package in PACKAGES}
    return {"versions": {"python": platform.python_version()} | versions, "devices": len(cores())}


def load(path: Path) -> dict[str, Figures]:
    return json.loads(path.read_text()) if path.exists() else {}


def take_missing(path: Path, measurements: Mapping[str, Callable[[], Figures]]) -> None:
    """Takes and saves each measurement that the file lacks. To repeat one, delete its entry."""
    for name, take in measurements.items():
        if name not in load(path):
            print(f"measuring: {name}", file=sys.stderr)
            figures = take()
            write_json(path, load(path) | {name: figures, "environment": environment()})
