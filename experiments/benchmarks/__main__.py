"""`python -m experiments.benchmarks` takes the missing measurements, and writes the tables."""

from experiments.benchmarks import comparison, release, scaling

release.main()
comparison.main()
scaling.main()
