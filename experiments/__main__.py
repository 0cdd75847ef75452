"""`python -m experiments` redraws every figure and table from the saved results."""

from experiments.studies import all_experiments

if __name__ == "__main__":
    for experiment in all_experiments():
        experiment.main()
