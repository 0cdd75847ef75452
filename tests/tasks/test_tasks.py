import itertools

import jax
import numpy as np
import pytest

from adn_jax import InputError, tasks
from adn_jax.tasks.datasets import Dataset, checked_rows
from adn_jax.tasks.graphs import STUDY_GRAPHS, random_graph
from adn_jax.tasks.images import equal_groups, repeated_images, split_images, with_permutations
from adn_jax.tasks.labelled import combine
from adn_jax.tasks.parity import parity_supports
from tests.helpers import assert_identical, parts, tiny


@pytest.mark.parametrize(("supports", "common"), [("disjoint", 0), ("sliding", 2)])
def test_parity_labels_are_products_of_the_supports(supports, common):
    data, bits = tasks.parity(3, supports, num_samples=500), parity_supports(3, supports, 4, 40, 3)
    for task in range(4):
        x = data.x[data.train.rows[task]]
        assert_identical(data.train.labels[task, :, 0], x[:, bits[task]].prod(axis=1) > 0)
    assert [len(set(a) & set(b)) for a, b in itertools.pairwise(bits)] == [common] * 3


def test_the_three_splits_partition_the_rows():
    data = tasks.parity(0, num_samples=1000)
    rows = [split.rows[0] for split in (data.train, data.validation, data.test)]
    assert list(map(len, rows)) == [600, 200, 200]
    assert sorted(np.concatenate(rows)) == list(range(1000))


@pytest.mark.parametrize("kind", ["binary", "dense"])
@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
def test_vectors_have_the_asked_cosine(kind, correlation):
    vectors = tasks.cue_vectors(np.random.RandomState(0), 4, correlation=correlation, kind=kind)
    expected = correlation + (1 - correlation) * np.eye(4)
    np.testing.assert_allclose(vectors @ vectors.T / 20, expected, atol=1e-5)


def test_a_twenty_first_u_vector_is_refused():
    assert tasks.cue_vectors(np.random.RandomState(0), 20).sum(axis=0).max() == 1
    with pytest.raises(InputError, match="need 420 entries, but have 400"):
        tasks.cue_vectors(np.random.RandomState(0), 21)


@pytest.mark.parametrize(("variant", "common"), [("u_c", (0, 9)), ("c_u", (9, 0)), ("c_c", (9, 9))])
def test_a_variant_names_its_contexts_and_then_its_task_vectors(variant, common):
    data = parts(tiny({"variants": variant})).tasks
    assert tuple(cues[0] @ cues[1] for cues in (data.contexts, data.task_vectors)) == common


BATCH = jax.jit(tasks.Tasks.batch)


def batch_of(data, split, task):
    """One compiled call costs far less than compiling each operation on its own."""
    return jax.device_get(BATCH(data, split, task))


def test_modular_addition_has_every_pair_once():
    data = tasks.modular_addition(0, (7, 5))
    for task, prime in enumerate((7, 5)):
        pairs = []
        for split in (data.train, data.validation, data.test):
            x, labels, valid, _ = batch_of(data, split, task)
            a, b = x[valid, :7].argmax(axis=1), x[valid, 7:].argmax(axis=1)
            assert_identical(labels[valid], (a + b) % prime)
            pairs += zip(a, b, strict=True)
        assert sorted(pairs) == list(np.ndindex(prime, prime))


def test_the_study_graphs_are_the_published_functions():
    x = STUDY_GRAPHS["1"].truth_table()[0].T
    expected = {
        "1": [(x[0] ^ x[1]) & (x[2] ^ x[3]), (x[2] ^ x[3]) & (x[4] ^ x[5])],
        "2": [(x[0] | x[2]) & (x[4] ^ x[5]), (x[3] | x[4]) & (x[0] ^ x[1])],
        "3": [(x[0] | x[2]) & (x[3] | x[4]), (x[1] | x[5]) & (x[3] | x[4])],
    }
    for name, ones in zip("123", (16, 24, 36), strict=True):
        outputs = STUDY_GRAPHS[name].truth_table()[1]
        assert_identical(outputs.T, np.array(expected[name]))
        assert outputs.sum(axis=0).tolist() == [ones, ones]


def test_random_graphs_follow_their_seed_and_read_distinct_pairs_of_the_layer_before():
    assert random_graph(1) == random_graph(1) != random_graph(2)
    # Three values make three pairs, so each layer must use all of them.
    graph = random_graph(1, inputs=3, layers=(3, 3), kinds=["nor"])
    first = [gate.name for gate in graph.gates if gate.name not in graph.outputs]
    pairs = [*itertools.combinations(graph.inputs, 2), *itertools.combinations(sorted(first), 2)]
    assert sorted(gate.inputs for gate in graph.gates) == sorted(pairs)
    assert {gate.kind for gate in graph.gates} == {"nor"}


def test_the_order_is_a_setting():
    usual, swapped = (parts(tiny({"task.order": order})).tasks for order in ("0,1", "1,0"))
    assert (usual.train.labels[0] != usual.train.labels[1]).any()
    assert_identical(usual.train.labels[::-1], swapped.train.labels)


PIXELS = np.arange(200 * 9).reshape(200, 9)
IMAGES = combine(
    [Dataset("images", {"train": checked_rows(PIXELS, np.arange(200) % 10, "images")})]
)


@pytest.mark.accelerator
def test_permuted_images_keep_their_labels_and_one_permutation_per_task():
    data, seen = with_permutations(repeated_images(IMAGES, 3, 0.6, 0), 0), []
    for task in range(3):
        batches = [batch_of(data, split, task) for split in (data.train, data.test)]
        (order,) = {tuple(row) for batch in batches for row in batch.x % 9}
        seen.append(order)
        for batch in batches:
            assert_identical(batch.labels, batch.x[:, 0] // 9 % 10)
    assert seen[0] == tuple(range(9)) and len(set(seen)) == 3


@pytest.mark.parametrize(("distinct", "labels"), [(False, {0, 1}), (True, {4, 5})])
def test_a_split_task_has_its_own_two_classes(distinct, labels):
    data = split_images(IMAGES, equal_groups(IMAGES.classes, 5), 0.5, 0, distinct)
    x, y, valid, _ = batch_of(data, data.train, 2)
    assert set(x[valid, 0] // 9 % 10) == {4, 5} and set(y[valid]) == labels
