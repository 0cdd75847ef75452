"""`python -m experiments.studies [PATTERN ...]` trains the matching studies, or lists them all."""

import fnmatch
import importlib
import pkgutil
import sys
from types import ModuleType

import experiments
from experiments.harness import Study


def all_experiments() -> list[ModuleType]:
    """The modules that draw a figure or a table."""
    names = [module.name for module in pkgutil.iter_modules(experiments.__path__)]
    wanted = [name for name in names if name not in ("__main__", "benchmarks", "studies")]
    modules = [importlib.import_module(f"experiments.{name}") for name in wanted]
    return [module for module in modules if hasattr(module, "main")]


def all_studies() -> dict[str, Study]:
    lists = [getattr(module, "STUDIES", ()) for module in all_experiments()]
    return {study.name: study for studies in lists for study in studies}


def main(patterns: list[str]) -> None:
    studies = all_studies()
    for pattern in patterns:
        names = fnmatch.filter(studies, pattern)
        if not names:
            sys.exit(f"no study matches '{pattern}'; run without arguments to list them")
        for name in names:
            studies[name].runs()
    if not patterns:
        for name, study in studies.items():
            saved = study.saved()
            print(f"{name:48}", f"{saved['core_seconds']:6} core-seconds" if saved else "not run")


if __name__ == "__main__":
    main(sys.argv[1:])
