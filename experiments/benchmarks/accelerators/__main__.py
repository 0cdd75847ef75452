"""Checks and times the main programs on an attached GPU or TPU.

    python -m experiments.benchmarks.accelerators

It stops after 7.5 minutes. docs/accelerators.md says what to install.
"""

import sys

from experiments.benchmarks.accelerators.command import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
