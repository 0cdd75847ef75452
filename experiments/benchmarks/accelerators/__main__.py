"""Compiles the main programs for a GPU or TPU, and runs them where one is attached.

    python -m experiments.benchmarks.accelerators

On an attached device it stops after 7.5 minutes. docs/accelerators.md says what to install.
"""

import os
import sys

from experiments.benchmarks.accelerators.targets import NO_DEVICE

if __name__ == "__main__":
    user_environment = dict(os.environ)
    os.environ.update(NO_DEVICE)  # This comes before JAX, as this process must hold no device.

    from experiments.benchmarks.accelerators.command import main

    sys.exit(main(sys.argv[1:], user_environment))
