"""Task sequences, and the vectors that tell a model which task it is on."""

from adn_jax.tasks.arrivals import as_stream
from adn_jax.tasks.assembly import stack
from adn_jax.tasks.cues import cue_vectors, with_cues
from adn_jax.tasks.discriminant import Discriminant
from adn_jax.tasks.graphs import STUDY_GRAPHS, FunctionGraph, function_graph, random_graph
from adn_jax.tasks.inference import Inference, nearest_mean, subspaces
from adn_jax.tasks.labelled import labelled_tasks
from adn_jax.tasks.modular_addition import modular_addition
from adn_jax.tasks.parity import parity
from adn_jax.tasks.sequence import Batch, Split, Tasks

__all__ = [
    "STUDY_GRAPHS",
    "Batch",
    "Discriminant",
    "FunctionGraph",
    "Inference",
    "Split",
    "Tasks",
    "as_stream",
    "cue_vectors",
    "function_graph",
    "labelled_tasks",
    "modular_addition",
    "nearest_mean",
    "parity",
    "random_graph",
    "stack",
    "subspaces",
    "with_cues",
]
