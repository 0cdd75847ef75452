"""`python -m experiments.benchmarks` takes the missing measurements, and writes the tables."""

from experiments.benchmarks import comparison, scaling

comparison.main()
scaling.main()
