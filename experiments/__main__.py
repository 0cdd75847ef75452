"""`python -m experiments` redraws every figure and table, and first trains what is not saved."""

from experiments.studies import all_experiments

if __name__ == "__main__":
    for experiment in all_experiments():
        experiment.main()
