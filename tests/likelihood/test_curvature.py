"""A curvature in blocks or of low rank against NumPy's algebra on the same matrix."""

from itertools import product

import numpy as np
import pytest

from hepprof.likelihood.curvature import (
    add_block,
    add_diagonal,
    block_pattern,
    clear_parameter,
    submatrix,
    zero_curvature,
)
from hepprof.likelihood.curvature.low_rank import LowRankMatrix
from hepprof.likelihood.curvature.pattern import elimination_pattern
from hepprof.minimize.local.metric import cholesky_metric, eigen_metric, reused_metric


def nested_blocks(random, analyses=4, channels=5, own=3, per_analysis=6, shared=5):
    """Channels with their own parameters, some of their analysis's and some of everyone's, numbered at random."""
    blocks, size = [], shared
    for _ in range(analyses):
        middle, size = np.arange(size, size + per_analysis), size + per_analysis
        for _ in range(channels):
            some = [random.choice(shared, shared - 2, replace=False), random.choice(middle, 4, replace=False)]
            blocks.append(np.concatenate([*some, np.arange(size, size + own)]))
            size += own
    order = random.permutation(size + 2)  # two are in no block
    return size + 2, [order[block] for block in blocks]


def random_blocks(random):
    return 70, [random.choice(70, random.integers(1, 6), replace=False) for _ in range(40)]


def chain_blocks(random):
    return 60, [np.arange(start, start + 8) for start in range(53)]


def filled(size, blocks, random, diagonal=1.0):
    matrix, dense = zero_curvature(size, elimination_pattern(size, blocks)), np.zeros((size, size))
    for block in blocks:
        rows = random.normal(size=(len(block) + 2, len(block)))
        add_block(matrix, rows.T @ rows, block)
        dense[np.ix_(block, block)] += rows.T @ rows
    add_diagonal(matrix, np.full(size, diagonal))
    return matrix, dense + diagonal * np.eye(size)


def low_rank(random, size=50, rank=6):
    """Three parameters have no diagonal of their own, and a block is added to four."""
    own, vectors, root = (
        random.uniform(0.5, 2, size),
        random.normal(size=(size, rank)),
        random.normal(size=(rank, rank)),
    )
    own[[2, 5, 20]], block = 0.0, np.array([30, 2, 8, 9])
    dense = np.diag(own) + vectors @ root @ root.T @ vectors.T
    dense[np.ix_(block, block)] += root[:4] @ root[:4].T
    matrix = LowRankMatrix(own, vectors, root @ root.T)
    add_block(matrix, root[:4] @ root[:4].T, block)
    return matrix, dense


@pytest.fixture(params=product([nested_blocks, random_blocks, chain_blocks, low_rank], [0, 1]))
def pair(request):
    make, seed = request.param
    random = np.random.default_rng(seed)
    return *(low_rank(random) if make is low_rank else filled(*make(random), random)), random


def test_blocks_read_like_the_dense_matrix(pair):
    matrix, dense, random = pair
    vector, some = random.normal(size=len(dense)), random.choice(len(dense), 9, replace=False)
    assert np.asarray(matrix) == pytest.approx(dense)
    assert matrix @ vector == pytest.approx(dense @ vector)
    assert vector @ matrix == pytest.approx(dense @ vector)
    assert matrix.diagonal() == pytest.approx(dense.diagonal())
    assert matrix[7] == pytest.approx(dense[7])
    assert submatrix(matrix, some) == pytest.approx(dense[np.ix_(some, some)])
    for index in some:
        clear_parameter(matrix, index)
    dense[some] = dense[:, some] = 0
    assert np.asarray(matrix) == pytest.approx(dense)
    assert (matrix.any(axis=0) == dense.any(axis=0)).all()


@pytest.mark.parametrize("factorised", [cholesky_metric, eigen_metric])
def test_the_factor_inverts_what_is_not_pinned(pair, factorised):
    matrix, dense, random = pair
    pinned, vector = random.random(len(dense)) < 0.2, random.normal(size=len(dense))
    inverse = np.zeros(dense.shape)
    inverse[np.ix_(~pinned, ~pinned)] = np.linalg.inv(dense[np.ix_(~pinned, ~pinned)])
    for metric in (factorised(matrix, pinned), factorised(dense, pinned)):
        assert metric.rank == (~pinned).sum()
        assert metric.solve(vector) == pytest.approx(inverse @ vector)
        assert metric.inverse().diagonal() == pytest.approx(inverse.diagonal())
        assert np.asarray(metric.inverse()) == pytest.approx(inverse, rel=1e-12, abs=1e-12)
        whitened = metric.whiten(vector)
        assert metric.whiten(dense @ metric.step(whitened)) == pytest.approx(whitened)


def test_a_saddle_shows_a_way_down(pair):
    matrix, dense, _ = pair
    change = np.where(np.arange(len(dense)) == 11, -1.1 / np.linalg.inv(dense)[11, 11], 0.0)
    add_diagonal(matrix, change)
    nothing = np.zeros(len(dense), dtype=bool)
    assert cholesky_metric(matrix, nothing) is None
    downhill = eigen_metric(matrix, nothing).downhill
    assert downhill @ (dense + np.diag(change)) @ downhill < 0


def test_a_flat_direction_across_blocks_is_found_and_spares_the_other_errors():
    random = np.random.default_rng(3)
    size, blocks = nested_blocks(random)
    shared, own = blocks[0][0], blocks[0][-1]
    matrix, _ = filled(size, blocks, random)
    clear_parameter(matrix, shared), clear_parameter(matrix, own)
    rows = random.normal(size=(3, len(blocks[0])))
    rows[:, -1] = 2 * rows[:, 0]
    add_block(matrix, rows.T @ rows, blocks[0])
    nothing, others = np.zeros(size, dtype=bool), ~np.isin(np.arange(size), [shared, own])
    assert cholesky_metric(matrix, nothing) is None
    metric = eigen_metric(matrix, nothing)
    assert metric.rank == size - 1
    assert set(np.flatnonzero(abs(metric.flat[:, 0]) > 1e-6)) == {shared, own}
    assert metric.inverse().diagonal()[others] == pytest.approx(np.linalg.pinv(np.asarray(matrix)).diagonal()[others])
    assert eigen_metric(matrix, nothing, np.eye(size)[own]).rank == size


@pytest.mark.parametrize("negative", [0, 2])
def test_a_large_singular_matrix_has_the_pseudo_inverse_and_its_way_down(negative):
    random = np.random.default_rng(1)
    rows = random.normal(size=(77, 80))
    matrix = rows.T @ (rows * np.where(np.arange(77) < negative, -0.1, 1.0)[:, None])
    scale = matrix.diagonal() ** -0.5
    metric = eigen_metric(matrix, np.zeros(80, dtype=bool))
    assert metric.rank == 77
    np.testing.assert_allclose(matrix @ (metric.flat * scale[:, None]), 0, atol=1e-9)
    if negative:
        assert metric.downhill @ matrix @ metric.downhill < 0
    else:
        expected = np.linalg.pinv(matrix * scale * scale[:, None], 1e-10) * scale * scale[:, None]
        np.testing.assert_allclose(metric.inverse(), expected, atol=1e-9)


def test_the_form_is_chosen_from_the_model():
    random = np.random.default_rng(0)
    assert block_pattern(*nested_blocks(random)) is None
    assert block_pattern(1000, [np.arange(990), np.arange(10, 1000)]) is None
    size, blocks = nested_blocks(random, analyses=30, channels=20, own=10, per_analysis=40, shared=30)
    pattern = block_pattern(size, blocks)
    # By hand: each channel's rows, each analysis's, and the shared ones.
    assert pattern.entries < 1.5 * (600 * 10 * 42 + 30 * 40 * 70 + 30 * 30)
    assert pattern.own[-1] < 150


def test_a_factor_is_reused_with_more_parameters_pinned(pair):
    matrix, dense, random = pair
    before, vector = random.random(len(dense)) < 0.1, random.normal(size=len(dense))
    pinned = before | np.isin(np.arange(len(dense)), [3, 20, 41])
    inverse = np.zeros(dense.shape)
    inverse[np.ix_(~pinned, ~pinned)] = np.linalg.inv(dense[np.ix_(~pinned, ~pinned)])
    for curvature in (matrix, dense):
        metric = reused_metric(cholesky_metric(curvature, before), curvature, pinned)
        assert metric.solve(vector) == pytest.approx(inverse @ vector)
        assert metric.inverse().diagonal() == pytest.approx(inverse.diagonal())
        whitened = metric.whiten(vector)
        assert metric.whiten(dense @ metric.step(whitened)) == pytest.approx(whitened)
