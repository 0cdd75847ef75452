"""`python -m experiments.benchmarks` takes the missing measurements, and writes the tables."""

from experiments.benchmarks import comparison, scaling, variations

if __name__ == "__main__":
    comparison.main()
    variations.main()
    scaling.main()
