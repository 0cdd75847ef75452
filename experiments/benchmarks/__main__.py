"""`python -m experiments.benchmarks` takes the measurements that `benchmarks.json` lacks."""

from experiments.benchmarks import comparison, scaling, variations

if __name__ == "__main__":
    comparison.main()
    variations.main()
    scaling.main()
