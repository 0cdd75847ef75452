"""Convolutional winner-take-all codes of an image, learned without labels.

A layer whitens each patch, and matches it with filters from spherical k-means. A response of either
sign counts by how far it exceeds a share of the root mean square of that patch's responses. The
winners are averaged over regions, and their square roots taken. The second layer sees the first
one's principal channels, and the features are those of both.

Coates and Ng, "Learning Feature Representations with K-means" (2012), describe such layers.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from adn_jax.array_types import Array

Weights = dict[str, Array]


class _Layer(NamedTuple):
    """A layer's fixed sizes.

    Attributes:
        size: the side of a patch.
        damping: added to each variance before whitening, as a share of their mean.
        regions: how many there are down and across.
        blur: the deviation of a region's Gaussian weights, as a share of its side.
    """

    name: str
    size: int
    damping: float
    regions: tuple[int, int]
    blur: float


_SIDE = 32  # Every image is first resized to this.
_FIRST = _Layer("first", size=5, damping=0.1, regions=(12, 12), blur=0.5)
_SECOND = _Layer("second", size=3, damping=1.0, regions=(2, 1), blur=0.45)
_FIRST_SHARE, _LEAST_FIRST_FILTERS = 1 / 16, 96  # The first layer grows with the second.
_PASSED_CHANNELS = 32  # So many principal channels go on to the second layer.
_SHOWN_CHANNELS, _SHOWN_REGIONS = 96, (3, 3)  # These become features themselves.
_CONTRAST_FLOOR = 0.04  # It keeps the noise of a flat patch small, in the pixels' variance.
_SAMPLE_IMAGES = 2048
_PATCHES_A_FILTER, _LEAST_PATCHES = 16, 20_000
_TINY = 1e-12


def width(filters: int) -> int:
    """Returns the number of features, for so many filters in the second layer."""
    return int(_SHOWN_CHANNELS * np.prod(_SHOWN_REGIONS) + 2 * filters * np.prod(_SECOND.regions))


def _resized(images: jax.Array) -> jax.Array:
    images = images if images.ndim == 4 else images[..., None]
    return jax.image.resize(images, (len(images), _SIDE, _SIDE, images.shape[3]), "linear")


def _patches(x: jax.Array, layer: _Layer) -> jax.Array:
    side, offsets = x.shape[1] - layer.size + 1, range(layer.size)
    return jnp.concatenate([x[:, i : i + side, j : j + side] for i in offsets for j in offsets], 3)


def _first_patches(weights: Weights, images: jax.Array) -> jax.Array:
    """Cuts out patches, and takes away their brightness and most of their contrast."""
    patches = _patches(_resized(images) / weights["pixel_deviation"], _FIRST)
    patches -= patches.mean(axis=3, keepdims=True)
    return patches / jnp.sqrt(jnp.mean(patches**2, axis=3, keepdims=True) + _CONTRAST_FLOOR)


def _pooled(x: jax.Array, regions: tuple[int, int], blur: float) -> jax.Array:
    """Averages `[image, row, column, channel]` over a grid of overlapping regions."""
    images, side, _, channels = x.shape

    def shares(count: int) -> np.ndarray:
        distances = (np.arange(side) + 0.5) / side * count - (np.arange(count)[:, None] + 0.5)
        bells = np.exp(-((distances / blur) ** 2) / 2)
        return (bells / bells.sum(axis=1, keepdims=True)).astype(np.float32)

    x = jnp.matmul(shares(regions[0]), x.reshape(images, side, -1))
    x = jnp.matmul(shares(regions[1]), x.reshape(-1, side, channels))
    return x.reshape(images, *regions, channels)


def _winners(weights: Weights, layer: _Layer, patches: jax.Array) -> jax.Array:
    flat = patches.reshape(-1, patches.shape[3])
    responses = flat @ weights[f"{layer.name}_filters"] - weights[f"{layer.name}_offsets"]
    bar = weights["threshold"] * jnp.sqrt(jnp.mean(responses**2, axis=1, keepdims=True))
    excess = jnp.concatenate([jnp.maximum(sign * responses - bar, 0) for sign in (1, -1)], axis=1)
    return jnp.sqrt(_pooled(excess.reshape(*patches.shape[:3], -1), layer.regions, layer.blur))


def _first_codes(weights: Weights, images: jax.Array) -> jax.Array:
    return _winners(weights, _FIRST, _first_patches(weights, images))


def _principal(weights: Weights, images: jax.Array) -> jax.Array:
    return (_first_codes(weights, images) - weights["channel_means"]) @ weights["channels"]


def _second_patches(principal: jax.Array) -> jax.Array:
    return _patches(principal[..., :_PASSED_CHANNELS], _SECOND)


def _both_layers(weights: Weights, images: jax.Array) -> jax.Array:
    principal = _principal(weights, images)
    shown = _pooled(principal, _SHOWN_REGIONS, _SECOND.blur)
    codes = _winners(weights, _SECOND, _second_patches(principal))
    return jnp.concatenate([part.reshape(len(images), -1) for part in (shown, codes)], axis=1)


@functools.partial(jax.jit, static_argnums=0)
def _one_by_one(function: Callable[..., jax.Array], weights: Weights, images: Any) -> jax.Array:
    """One image's responses fit in a CPU's cache, which makes this faster than a batch."""
    with jax.default_matmul_precision("highest"):
        return jax.lax.map(lambda image: function(weights, image[None])[0], images)


def _scaled(weights: Weights, images: jax.Array) -> jax.Array:
    return (_both_layers(weights, images) - weights["means"]) / weights["deviations"]


def coder(weights: Weights) -> Callable[[Any], jax.Array]:
    """Returns the function from images `[image, row, column, channel]` to their features."""
    return functools.partial(_one_by_one, _scaled, jax.device_put(weights))


def _principal_axes(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the variances, the largest first, and their axes as columns."""
    variances, axes = np.linalg.eigh((centred.T @ centred).astype(float) / len(centred))
    return np.maximum(variances[::-1], 0), axes[:, ::-1]


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + _TINY)


def _k_means(
    patches: np.ndarray, count: int, rounds: int, rng: np.random.RandomState
) -> np.ndarray:
    """Returns unit filters `[filter, entry]`, each near the patches it wins with either sign."""
    import scipy.sparse  # It is slow to import.

    if not rounds:
        return _unit_rows(rng.standard_normal((count, patches.shape[1])).astype(np.float32))
    filters, numbers = _unit_rows(patches[:count]), np.arange(len(patches))
    for _ in range(rounds):
        blocks = np.array_split(patches, _PATCHES_A_FILTER)
        winners = np.concatenate([np.abs(block @ filters.T).argmax(axis=1) for block in blocks])
        responses = np.sum(patches * filters[winners], axis=1)
        shares = scipy.sparse.csr_array((responses, (winners, numbers)), (count, len(patches)))
        filters = _unit_rows(filters + shares @ patches)
    return filters


def _fitted_layer(
    layer: _Layer, x: np.ndarray, count: int, rounds: int, rng: np.random.RandomState
) -> Weights:
    """Learns filters from patches `[image, row, column, entry]`. The whitening is folded in."""
    x = x.reshape(-1, x.shape[3])
    wanted = max(_PATCHES_A_FILTER * count, _LEAST_PATCHES)
    sample = x[np.resize(rng.permutation(len(x)), wanted)]
    mean = sample.mean(axis=0, dtype=float).astype(np.float32)
    variances, axes = _principal_axes(sample - mean)
    spreads = np.sqrt(variances + layer.damping * variances.mean() + _TINY)
    whitening = (axes / spreads @ axes.T).astype(np.float32)
    filters = whitening @ _k_means((sample - mean) @ whitening, count, rounds, rng).T
    return {f"{layer.name}_filters": filters, f"{layer.name}_offsets": mean @ filters}


def _deviation(x: np.ndarray) -> np.float32:
    return np.float32(np.sqrt(np.var(x, axis=0, dtype=float).mean()) or 1)


def fitted(
    images: np.ndarray, rng: np.random.RandomState, filters: int, threshold: float, rounds: int
) -> Weights:
    """Learns both layers from a sample of the images, and the scale of their features."""
    sample = images[rng.permutation(len(images))[:_SAMPLE_IMAGES]]
    few = sample[: _SAMPLE_IMAGES // 4]
    weights: Weights = {
        "threshold": np.asarray(threshold, np.float32),
        "pixel_deviation": np.asarray(_deviation(sample.ravel())),
    }

    def of(function: Callable[..., jax.Array], images: np.ndarray) -> np.ndarray:
        return np.asarray(_one_by_one(function, weights, images))

    first_filters = max(int(_FIRST_SHARE * filters), _LEAST_FIRST_FILTERS)
    weights |= _fitted_layer(_FIRST, of(_first_patches, few), first_filters, rounds, rng)
    codes = of(_first_codes, sample)
    means = codes.mean(axis=(0, 1, 2), dtype=float).astype(np.float32)
    codes = codes - means
    axes = _principal_axes(codes.reshape(-1, len(means)))[1][:, :_SHOWN_CHANNELS].astype(np.float32)
    weights |= {"channel_means": means, "channels": axes}
    second = np.asarray(_second_patches(jnp.asarray(codes @ axes)))
    weights |= _fitted_layer(_SECOND, second, filters, rounds, rng)
    # Each layer's features get one scale, so that shrinkage treats the two alike.
    outputs = of(_both_layers, few)
    parts = np.split(outputs, [width(0)], axis=1)
    deviations = np.concatenate([np.full(part.shape[1], _deviation(part)) for part in parts])
    return weights | {"means": outputs.mean(axis=0), "deviations": deviations}
