"""`python -m experiments` redraws every figure and table whose results are saved."""

from experiments.studies import all_experiments, untrained


def main() -> None:
    for experiment in all_experiments():
        if missing := untrained(experiment):
            print(f"{experiment.__name__} is left out; it has yet to train {', '.join(missing)}")
        else:
            experiment.main()


if __name__ == "__main__":
    main()
