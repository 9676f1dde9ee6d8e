"""Sparse inputs: TF-IDF of the glosses in Debian's `wordnet-base`, and simulated gene counts."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from answers import Array
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

WORDNET = Path("/usr/share/wordnet")


@cache
def labelled_glosses() -> tuple[Array, Array]:
    """All 117,659 glosses in a fixed random order, each with the number of its lexicographer's file."""
    files = (WORDNET / f"data.{part}" for part in ("noun", "verb", "adj", "adv"))
    lines = [line for file in files for line in file.read_text().splitlines() if not line.startswith(" ")]
    order = np.random.default_rng(0).permutation(len(lines))
    texts = np.array([line.partition(" | ")[2] for line in lines], dtype=object)
    return texts[order], np.array([int(line.split()[1]) for line in lines])[order]


def tf_idf(rows: int, binary: bool = False, joined: int = 1, **settings: Any) -> tuple[Any, Array]:
    """Documents of `joined` glosses of one class. With `binary`, the classes are odd and even files."""
    texts, labels = labelled_glosses()
    labels = labels % 2 if binary else labels
    if joined > 1:
        random, pools = np.random.default_rng(1), {k: texts[labels == k] for k in np.unique(labels)}
        own = random.random((rows, joined)) < 0.3
        texts = [
            " ".join([*random.choice(pools[k], kept.sum()), *random.choice(texts, (~kept).sum())])
            for k, kept in zip(labels, own, strict=False)
        ]
    x = TfidfVectorizer(**settings).fit_transform(texts[:rows])
    return x, np.unique(labels[:rows], return_inverse=True)[1]


def log_counts(cells: int, genes: int, full: float, seed: int = 0) -> Any:
    """log(1 + counts) in `float32`. Cells mix 40 programmes, and genes differ widely in their level."""
    random = np.random.default_rng(seed)
    level, depth = random.lognormal(0, 1.5, genes), random.lognormal(0, 0.3, (cells, 1))
    programmes = random.normal(size=(40, genes)) * 0.6 / np.sqrt(np.arange(1, 41))[:, None]
    blocks = []
    for depths in np.array_split(depth, cells // 1000 + 1):
        rates = level * np.exp(random.normal(size=(len(depths), 40)) @ programmes)
        rates *= 1.5 * full * depths / rates.mean(axis=1, keepdims=True)
        blocks.append(sparse.csr_array(np.log1p(random.poisson(rates), dtype=np.float32)))
    return sparse.vstack(blocks, format="csr")
