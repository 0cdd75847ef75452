"""The modular study's three function graphs."""

from adn_jax.probes.routing import graph_circuit
from adn_jax.report.circuits import circuit_diagrams
from adn_jax.tasks.graphs import STUDY_GRAPHS
from experiments.harness import save

graphs = {f"task {name}": graph_circuit(graph) for name, graph in STUDY_GRAPHS.items()}
save(circuit_diagrams(graphs), "boolean_graphs")
