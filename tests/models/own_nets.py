"""Nets built from our layers as a user would, and small tasks for them."""

from collections.abc import Callable

import flax.linen as nn
import jax
import numpy as np

import adn_jax as adn
from adn_jax.layers import DendriteLayer, DendriticGate, KWinners, SparseLinear

KEY = jax.random.key(0)
DENDRITES = {"segments": 2, "dendrite_sparsity": 0.5}
CUES = {"context_size": 12, "task_vector_size": 12, "vector_ones": 4}


class Net(nn.Module):
    """Makes a module of a function, so that a test can write a net in a line or two."""

    body: Callable

    @nn.compact
    def __call__(self, x, context, train):
        return self.body(self, x, context, train)


def layer(width=24, kappa=0.25, **options):
    return DendriteLayer(width, kappa, **DENDRITES | options)


def gate(**options):
    return DendriticGate(2, 0.5, **options)


class Block(nn.Module):
    """A dendrite layer from its three parts, which it does not expose."""

    width: int

    @nn.compact
    def __call__(self, x, context):
        y = SparseLinear(self.width, name="weights")(x)
        return KWinners(0.25, name="best")(gate(name="switch")(y, context))


class Convolutions(nn.Module):
    @nn.compact
    def __call__(self, images, train):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.8)(nn.Conv(2, (2, 2))(images))
        return nn.Dropout(0.1, deterministic=not train)(adn.models.expose(self, nn.relu(x)))


def cued(pairs, task_vectors=None):
    tasks = adn.tasks.labelled_tasks(pairs, 0.6, 0)
    return adn.tasks.with_cues(tasks, 0, "u", task_vectors, **CUES)


_X = np.random.default_rng(0).normal(size=(120, 9)).astype("f4")
_LABELS = _X[:, 0] > 0, _X[:, 4] > 0
FLAT = cued([(_X, y) for y in _LABELS])
WITH_VECTORS = cued([(_X, y) for y in _LABELS], "u")
# The second task's images are shifted, so that its batch statistics differ.
IMAGES = cued([(_X.reshape(-1, 3, 3, 1) + task, y) for task, y in enumerate(_LABELS)])
_TOKENS = np.random.default_rng(0).integers(0, 6, (120, 3))
TOKENS = cued([(_TOKENS, _TOKENS[:, task] > 2) for task in range(2)])
