"""Table C.1: the overlap of tasks' active subnets, averaged over the six pairs of tasks."""

from adn_jax.report.tables import plus_minus
from experiments.harness import publish
from experiments.studies.parity import ADNS, SEQUENCES
from experiments.verdicts.dendrites import PUBLISHED_OVERLAP, overlaps

columns = [(sequence, layer) for sequence in SEQUENCES for layer in (0, 1)]
table = [["Model", *(f"{sequence.title()}, layer {layer}" for sequence, layer in columns)]]
for variant in ADNS:
    cells = zip(overlaps(variant), PUBLISHED_OVERLAP[variant], strict=True)
    table.append([variant.upper(), *(f"{plus_minus(ours)} ({paper:.2f})" for ours, paper in cells)])
publish("reproduction", "overlap", table)
