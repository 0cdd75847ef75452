"""Pure functions of arrays that measure a network. Most work under jit and vmap."""

from adn_jax.probes.dendrites import (
    activation_movement,
    chosen_segments,
    gates,
    segment_gates,
    weight_movement,
)
from adn_jax.probes.metrics import (
    average_accuracy,
    backward_transfer,
    epochs_saved,
    epochs_to_generalise,
    forgetting,
    forward_transfer,
)
from adn_jax.probes.plasticity import dead_share, effective_rank
from adn_jax.probes.routing import (
    Circuit,
    Unit,
    compare_circuits,
    graph_circuit,
    read_circuit,
    shared_modules,
)
from adn_jax.probes.subnets import active_subnet, fires, functional_subnet, overlap
from adn_jax.probes.wiring import read_wiring

__all__ = [
    "Circuit",
    "Unit",
    "activation_movement",
    "active_subnet",
    "average_accuracy",
    "backward_transfer",
    "chosen_segments",
    "compare_circuits",
    "dead_share",
    "effective_rank",
    "epochs_saved",
    "epochs_to_generalise",
    "fires",
    "forgetting",
    "forward_transfer",
    "functional_subnet",
    "gates",
    "graph_circuit",
    "overlap",
    "read_circuit",
    "read_wiring",
    "segment_gates",
    "shared_modules",
    "weight_movement",
]
