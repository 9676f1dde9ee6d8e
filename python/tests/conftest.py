import os
from functools import cache

import eigenfit
import numpy as np
import pytest
from scipy.special import softmax

_adapters = cache(eigenfit.adapters)


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    if request.param == "gpu" and not _adapters():
        if os.environ.get("EIGENFIT_REQUIRE_GPU"):
            pytest.fail("EIGENFIT_REQUIRE_GPU is set and there is no GPU adapter")
        pytest.skip("no GPU adapter; on Debian, mesa-vulkan-drivers has a software one")
    return request.param


@pytest.fixture(scope="session")
def problem():
    """Makes correlated columns with offsets, and labels that overlap."""

    def make(rows=300, columns=6, classes=2, seed=0, dtype=np.float64):
        rng = np.random.default_rng(seed)
        z = rng.normal(size=(rows, columns))
        chances = softmax(z @ rng.normal(size=(columns, classes)) * 2 / np.sqrt(columns), axis=1)
        y = (chances.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1)
        mixing = np.diag(np.linspace(2, 1, columns)) + rng.normal(size=(columns, columns)) / columns
        return (z @ mixing + rng.normal(size=columns)).astype(dtype), y

    return make
