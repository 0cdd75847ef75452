"""`python -m experiments` trains whatever is not saved, and redraws every figure.

It leaves out the benchmarks, which need an idle machine.
"""

from experiments.manual import modules_of


def main() -> None:
    # A study lists each experiment after those whose results it reads.
    for study in ("dendrites", "modular", "strategies", "streams", "tables"):
        for module in modules_of(study):
            module.main()


if __name__ == "__main__":
    main()
