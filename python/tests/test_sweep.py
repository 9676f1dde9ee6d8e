"""The quick part of the sweep, and the kinds of input that a solver gets silently wrong."""

from dataclasses import replace

import numpy as np
import pytest
from awkward import Case, case, sparse_case
from eigenfit import PCA, LinearSVC, LogisticRegression
from oracle import Unsolved
from sweep import devices, optimum, verdict
from threadpoolctl import threadpool_limits

RIGHT = ("proved", "estimated", "separable")
DEFAULTS = {
    LogisticRegression: {"C": 1, "fit_intercept": True, "class_weight": None, "l1_ratio": 0},
    LinearSVC: {"C": 1, "fit_intercept": True, "class_weight": None, "penalty": "l2", "intercept_scaling": 1},
}


def assert_right(device, kind, x, y, copies=1, **settings):
    source = np.repeat(np.arange(x.shape[1]), copies)
    problem = Case("", kind, DEFAULTS[kind] | settings, x[:, source], 1 * y, None, source)
    found, details = verdict(problem, device, optimum(problem))
    assert found in RIGHT, details


def logistic_labels(rng, x):
    return x @ rng.normal(size=x.shape[1]) + rng.logistic(size=len(x)) > 0


@threadpool_limits.wrap(limits=1)
def test_awkward_fits_reach_the_optimum(device):
    problems = [case(seed) for seed in range(200 if device == "cpu" else 60)]
    problems += [case(1, size) for size in ("span", "hundreds of columns", "class rows", "no Hessian")]
    problems += [sparse_case(seed) for seed in range(24 if device == "cpu" else 8)]
    results = [(p.name, *verdict(p, device, optimum(p))) for p in problems if device in devices(p)]
    assert len(results) >= 55
    assert [result for result in results if result[1] not in RIGHT] == []


@pytest.mark.parametrize("seed", [11008, 25939, 27740, 36917, 41970, 46776, 67094])
def test_separated_rows_far_down_the_tail_are_noticed(seed):
    problem = case(seed)
    assert verdict(problem, "cpu", optimum(problem))[0] == "separable"


@pytest.mark.filterwarnings("error")
def test_a_full_one_hot_code_without_a_penalty_keeps_its_coefficients_small():
    for seed in range(400):
        rng = np.random.default_rng(seed)
        x = np.c_[rng.normal(size=(400, 2)), np.eye(3)[rng.integers(3, size=400)]]
        y = logistic_labels(rng, x / 2)
        x = (x - x.mean(0)) / x.std(0) if seed % 2 else x
        assert np.abs(LogisticRegression(C=np.inf).fit(x, y).coef_).max() < 30, seed


@pytest.mark.parametrize("seed", [107198, 109764])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_single_precision_does_not_end_a_fit_beside_huge_cells(device, dtype, seed):
    problem = case(seed)
    problem = replace(problem, x=problem.x.astype(dtype))
    found, details = verdict(problem, device, optimum(problem))
    assert found in RIGHT, details


def test_rounding_beside_a_huge_cell_cannot_pass_for_a_proof_on_sparse_rows():
    problem = sparse_case(1033)
    found, details = verdict(problem, "cpu", optimum(problem))
    assert found in RIGHT, details


def test_the_judge_notices_a_poor_fit_and_its_own_failure():
    problem = case(0, "sampled")
    loose = replace(problem, settings=problem.settings | {"tol": 0.9})
    assert verdict(loose, "cpu", optimum(problem))[0] == "miss"
    with pytest.raises(Unsolved):
        problem.objectives()[0].optimum(most_steps=3)
    with pytest.raises(Unsolved):
        verdict(problem, "cpu", 1.001 * optimum(problem))


@pytest.mark.parametrize("kind", DEFAULTS)
@pytest.mark.parametrize("cell", [99999999, -99999999])
def test_a_huge_cell_among_more_columns_than_a_hessian_takes(kind, cell):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2900, 43)) * np.r_[1, np.full(42, 0.03)]
    y = 2 * x[:, 0] + rng.logistic(size=len(x)) > 0
    y[0], x[0, 0] = True, cell
    assert_right("cpu", kind, x, y, copies=np.r_[1, np.full(42, 100)])


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_an_svc_at_large_offsets_is_right_by_its_coefficients(device, penalty):
    rng = np.random.default_rng(16)
    x = rng.normal(size=(600, 60))
    y = logistic_labels(rng, x)
    x += 1e6
    x[0, 0] = x[1, 1] = 99999999
    assert_right(device, LinearSVC, x, y, penalty=penalty)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_columns_that_differ_only_by_their_rounding(device, penalty):
    rng = np.random.default_rng(1)
    x = (1e6 * rng.normal(size=(40, 2)) @ rng.normal(size=(2, 8))).astype(np.float32)
    assert_right(device, LinearSVC, x, rng.random(40) < 0.5, C=100, penalty=penalty)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_no_intercept_beside_offset_and_constant_columns(device, l1_ratio):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(1500, 20)) * (np.arange(20) % 4 > 0)
    y = logistic_labels(rng, x)
    x = 0.1 * x + 10 ** rng.uniform(0, 6, 20)
    assert_right(device, LogisticRegression, x, y, C=0.1, l1_ratio=l1_ratio, fit_intercept=False)


def test_eigenvalues_beside_an_outlier_row(device):
    for seed in range(30 if device == "cpu" else 4):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(20_000, 45))
        x[rng.integers(len(x))] *= 1e3
        x = np.asfortranarray(x * 10 ** rng.uniform(-4, 4, 45), np.float32)
        exact = np.linalg.eigvalsh(np.cov(x.T.astype(float)))[::-1][:3]
        np.testing.assert_allclose(PCA(3, device=device).fit(x).explained_variance_, exact, rtol=3e-5)
