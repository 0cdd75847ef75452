"""The modular study's three function graphs."""

import adn_jax as adn
from experiments.output import save


def main() -> None:
    graphs = adn.tasks.STUDY_GRAPHS
    circuits = {f"task {name}": adn.probes.graph_circuit(graph) for name, graph in graphs.items()}
    save(adn.report.circuit_diagrams(circuits), "boolean_graphs")


if __name__ == "__main__":
    main()
