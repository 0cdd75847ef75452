"""`python -m experiments.studies [PATTERN ...]` trains the matching studies, or lists them all."""

import fnmatch
import importlib
import pkgutil
import sys

from experiments import harness, studies

for module in pkgutil.iter_modules(studies.__path__):
    if not module.name.startswith("_"):
        importlib.import_module(f"{studies.__name__}.{module.name}")

for pattern in sys.argv[1:]:
    if not (names := fnmatch.filter(harness.ALL, pattern)):
        sys.exit(f"no study matches '{pattern}'; run without arguments to list them")
    for name in names:
        harness.ALL[name].runs()

if not sys.argv[1:]:
    for name, study in harness.ALL.items():
        saved = study.saved()
        print(f"{name:40}", f"{saved['core_seconds']:6} core-seconds" if saved else "not run")
