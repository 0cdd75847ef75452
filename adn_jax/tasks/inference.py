"""Rules that infer a row's task from a summary of each task's training rows."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import chex
import jax
import jax.numpy as jnp

from adn_jax.arithmetic import position_blocks
from adn_jax.errors import InputError

_CENTRE_ROUNDS = 15
_DIRECTION_ROUNDS = 6
# A direction counts half where its variance is this many times that of an average feature.
_HALF_VARIANCE = 2.0
_LEAST_ROWS = 4  # A centre is the mean of at least so many different rows, so that it shows none.
_BLOCK_VALUES = 2**23  # Rows go in blocks, with at most so many numbers by row and centre.
_PRODUCT_ROUNDING = 1e-5  # This is about a hundred roundings of float32.
Carry = TypeVar("Carry")
Clustering = tuple[jax.Array, jax.Array]  # These are the centres, and each row's centre.


class Inference(NamedTuple):
    """A rule that infers the task, as two pure functions. A row gets the task that scores highest.

    Args:
        summarise: `(x, valid, key)` returns a pytree of fixed size from one task's training rows
            `[row, feature]`. `valid` is false for the rows that are padding.
        score: `(summary, x)` returns one number for each row of `x`.

    >>> def box(x, valid, key):
    ...     real = jnp.where(valid[:, None], x, jnp.nan)
    ...     return jnp.nanmin(real, axis=0), jnp.nanmax(real, axis=0)
    >>> nearest_box = Inference(box, lambda ends, x: -jnp.abs(x - jnp.clip(x, *ends)).sum(axis=1))
    """

    summarise: Callable[[jax.Array, jax.Array, chex.PRNGKey], Any]
    score: Callable[[Any, jax.Array], jax.Array]


def nearness(mean: jax.Array, x: jax.Array) -> jax.Array:
    """Computes minus each row's squared distance from `mean`."""
    # Expanded into products, this would cancel in float32 where a column is far from zero.
    return -jnp.sum((x - mean) ** 2, axis=1)


def clearly_nearest(
    means: jax.Array, is_open: jax.Array, x: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Finds each row's nearest open mean by one product, which is far quicker than `nearness`.

    It also tells whether every row's runner-up lies further behind than rounding could explain.
    """
    x, means = x - means[0], jnp.where(is_open[:, None], means - means[0], 0)
    squares = jnp.sum(means**2, axis=1)
    scores = 2 * jnp.matmul(x, means.T, precision="highest") - squares
    scores = jnp.where(is_open, scores, -jnp.inf)
    rounding = _PRODUCT_ROUNDING * (jnp.sum(x**2, axis=1, keepdims=True) + squares.max())
    rivals = jnp.sum(scores >= scores.max(axis=1, keepdims=True) - rounding, axis=1)
    return scores.argmax(axis=1), jnp.all(rivals == 1)


def _origin(x: jax.Array, valid: jax.Array) -> jax.Array:
    """Returns how far each column stays from zero, in whole units. Sums are exacter without it."""
    low = x.min(axis=0, where=valid[:, None], initial=jnp.inf)
    high = x.max(axis=0, where=valid[:, None], initial=-jnp.inf)
    return jnp.where(valid.any(), jnp.trunc(jnp.clip(0, low, high)), 0)


def mean_row(x: jax.Array, valid: jax.Array) -> jax.Array:
    """Computes the mean of the valid rows, which is zero if there are none."""
    origin = _origin(x, valid)
    offsets = jnp.where(valid[:, None], x - origin, 0)
    return origin + offsets.sum(axis=0) / jnp.maximum(valid.sum(), 1)


def _mean(x: jax.Array, valid: jax.Array, key: chex.PRNGKey) -> jax.Array:
    return mean_row(x, valid)


def nearest_mean() -> Inference:
    """Gives a row the task whose mean training row is nearest.

    It is the rule of Iyer et al., "Avoiding Catastrophe" (2022).

    >>> rule, x = nearest_mean(), jnp.array([[0.0], [2.0]])
    >>> rule.summarise(x, jnp.array([True, True]), jax.random.key(0)).tolist()
    [1.0]
    """
    return Inference(_mean, nearness)


class Subspaces(NamedTuple):
    """One task's rows, as a few centres with the directions in which their rows vary most."""

    centres: jax.Array  # These are `[centre, feature]`.
    directions: jax.Array  # These are `[centre, feature, direction]`, each of length at most 1.


def _over_blocks(
    step: Callable[[Carry, jax.Array, jax.Array], Carry], carry: Carry, valid: jax.Array, width: int
) -> Carry:
    """Folds `step(carry, rows, valid)` over blocks of row numbers, for `width` numbers a row."""
    blocks = position_blocks(len(valid), max(_BLOCK_VALUES // width, 1))

    def of_block(carry: Carry, rows: jax.Array) -> tuple[Carry, None]:
        return step(carry, rows, valid[rows] & (rows < len(valid))), None

    return jax.lax.scan(of_block, carry, blocks)[0]


def _nearest(centres: jax.Array, x: jax.Array, valid: jax.Array, is_open: Any = True) -> jax.Array:
    """Returns the number of each row's nearest centre among the open ones, or -1 for padding."""

    def put(found: jax.Array, rows: jax.Array, valid: jax.Array) -> jax.Array:
        # Products are faster than `nearness`, and these rows have been moved to their origin.
        scores = jax.vmap(lambda centre: 2 * (x[rows] @ centre) - jnp.sum(centre**2))(centres)
        best = jnp.where(jnp.reshape(is_open, (-1, 1)), scores, -jnp.inf).argmax(axis=0)
        return found.at[rows].set(jnp.where(valid, best, -1), mode="drop")

    return _over_blocks(put, jnp.zeros(len(x), int), valid, len(centres))


def _sizes(groups: jax.Array, counted: jax.Array, count: int) -> jax.Array:
    return jnp.bincount(groups, counted.astype(int), length=count)


def _means(centres: jax.Array, x: jax.Array, groups: jax.Array) -> jax.Array:
    """Moves each centre that has rows to their mean."""

    def add(sums: jax.Array, rows: jax.Array, valid: jax.Array) -> jax.Array:
        members = (groups[rows] == jnp.arange(len(centres))[:, None]) & valid
        return sums + members.astype(x.dtype) @ x[rows]

    sums = _over_blocks(add, jnp.zeros_like(centres), groups >= 0, len(centres))
    sizes = _sizes(groups, groups >= 0, len(centres))[:, None]
    return jnp.where(sizes > 0, sums / jnp.maximum(sizes, 1), centres)


def _distinct(x: jax.Array, valid: jax.Array) -> jax.Array:
    """Marks one of each set of equal rows. Rows whose hashes collide count as equal too."""
    bits = jax.lax.bitcast_convert_type(jnp.where(x == 0, 0, x).astype(jnp.float32), jnp.uint32)
    factors = jax.random.bits(jax.random.key(0), x.shape[1:], jnp.uint32) | 1
    hashes = jnp.sum((bits ^ (bits >> 19)) * factors, axis=1)
    order = jnp.lexsort((hashes, ~valid))
    is_first = (hashes[order] != jnp.roll(hashes[order], 1)).at[0].set(True)
    return valid & jnp.zeros_like(valid).at[order].set(is_first)


def _k_means(
    count: int, x: jax.Array, valid: jax.Array, distinct: jax.Array, key: chex.PRNGKey
) -> jax.Array:
    """Finds centres, and dissolves those of too few rows. The largest is copied in their place."""

    def move(_: int, clustering: Clustering) -> Clustering:
        groups = _nearest(clustering[0], x, valid)
        return _means(clustering[0], x, groups), groups

    def has_small(clustering: Clustering) -> jax.Array:
        sizes = _sizes(clustering[1], distinct, count)
        return jnp.any((sizes > 0) & (sizes < _LEAST_ROWS)) & (jnp.count_nonzero(sizes) > 1)

    def dissolve_smallest(clustering: Clustering) -> Clustering:
        centres, groups = clustering
        sizes = _sizes(groups, distinct, count)
        smallest = jnp.where(sizes > 0, sizes, len(x)).argmin()
        others = _nearest(centres, x, valid, (sizes > 0).at[smallest].set(False))
        groups = jnp.where(groups == smallest, others, groups)
        return _means(centres, x, groups), groups

    # A task with fewer rows than centres starts several of them on the same row.
    order = jnp.argsort(jnp.where(valid, jax.random.uniform(key, valid.shape), 2))
    start = x[order[jnp.arange(count) % valid.sum()]], jnp.zeros(len(x), int)
    clustering = jax.lax.fori_loop(0, _CENTRE_ROUNDS, move, start)
    centres, groups = jax.lax.while_loop(has_small, dissolve_smallest, clustering)
    sizes = _sizes(groups, distinct, count)
    return jnp.where(sizes[:, None] > 0, centres, centres[sizes.argmax()])


def _directions(
    centres: jax.Array, x: jax.Array, valid: jax.Array, distinct: jax.Array, start: jax.Array
) -> jax.Array:
    """Finds the principal directions of each centre's rows, by orthogonal iteration."""
    count, features, directions = start.shape
    groups = _nearest(centres, x, valid)

    def total(measure: Callable[..., jax.Array], basis: jax.Array, *shape: int) -> jax.Array:
        """Adds up `measure(offsets, members, coordinates)` over the blocks of rows."""

        def add(so_far: jax.Array, rows: jax.Array, valid: jax.Array) -> jax.Array:
            members = (groups[rows, None] == jnp.arange(count)) & valid[:, None]
            offsets = x[rows] - centres[groups[rows]]
            along = jnp.where(members[..., None], jnp.einsum("rf,cfd->rcd", offsets, basis), 0)
            return so_far + measure(offsets, members, along)

        return _over_blocks(add, jnp.zeros(shape), valid, count * directions)

    def improve(_: int, basis: jax.Array) -> jax.Array:
        def product(offsets: jax.Array, _: jax.Array, along: jax.Array) -> jax.Array:
            return jnp.einsum("rf,rcd->cfd", offsets, along)

        return jnp.linalg.qr(total(product, basis, count, features, directions)).Q

    basis = jax.lax.fori_loop(0, _DIRECTION_ROUNDS, improve, start)
    # A direction is shortened unless the rows do vary along it. Otherwise a few features, or a
    # few rows, would give subspaces that hold every row.
    variances = total(lambda _, __, along: jnp.sum(along**2, axis=0), basis, count, directions)
    spread = total(lambda offsets, members, _: jnp.mean(offsets**2, 1) @ members, basis, count)
    half = _HALF_VARIANCE * spread[:, None]
    lengths = jnp.sqrt(variances / jnp.where(half > 0, variances + half, 1))
    # With as many directions as rows, the rows could be worked out from their subspace.
    is_kept = jnp.arange(directions) < (_sizes(groups, distinct, count)[:, None] - 2) // 2
    return basis * jnp.where(is_kept, lengths, 0)[:, None]


def _subspaces(
    centres: int, directions: int, x: jax.Array, valid: jax.Array, key: chex.PRNGKey
) -> Subspaces:
    for_centres, for_directions = jax.random.split(key)
    x, valid = jnp.asarray(x), jnp.asarray(valid)
    origin, distinct, features = _origin(x, valid), _distinct(x, valid), x.shape[1]
    x = x - origin
    found = _k_means(centres, x, valid, distinct, for_centres)
    start = jax.random.normal(for_directions, (centres, features, min(directions, features)))
    return Subspaces(
        jnp.where(distinct.sum() > 1, found + origin, 0),  # The mean of one row is that row.
        _directions(found, x, valid, distinct, start) if directions else start,
    )


def _nearness_to_subspaces(summary: Subspaces, x: jax.Array) -> jax.Array:
    centres, directions = summary
    along = jnp.einsum("rf,cfd->rcd", x - centres[0], directions)
    along -= jnp.einsum("cf,cfd->cd", centres - centres[0], directions)
    to_centres = jax.lax.map(lambda centre: nearness(centre, x), centres).T
    return jnp.max(to_centres + jnp.sum(along**2, axis=2), axis=1)


def subspaces(centres: int = 16, directions: int = 16) -> Inference:
    """Gives a row the task of the nearest subspace. Each task keeps several, found by k-means.

    A task keeps `centres * (1 + directions)` vectors as long as a row. The method is close to the
    local linear models of Hinton, Dayan and Revow, "Modeling the Manifolds of Images of Handwritten
    Digits" (1997).

    No row is kept. A centre of fewer than 4 different rows gives them to its neighbours, and each
    has fewer than half as many directions as rows.

    Args:
        centres: the most subspaces of each task.
        directions: the principal directions of each. With 0, the nearest centre decides.

    >>> x = jnp.array([[0.0, 0], [0, 1], [9, 0], [9, 1]])
    >>> summary = subspaces(2, 1).summarise(x, jnp.ones(4, bool), jax.random.key(1))
    >>> summary.directions.shape
    (2, 2, 1)
    """
    if centres < 1 or directions < 0:
        raise InputError(
            f"subspaces needs at least 1 centre and 0 directions, not {centres} and {directions}"
        )
    return Inference(functools.partial(_subspaces, centres, directions), _nearness_to_subspaces)
