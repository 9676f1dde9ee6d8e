"""Sentence embeddings with many classes: WordNet's noun glosses, classed by hypernym, under MiniLM.

The first call needs Debian's `wordnet-base`, and `onnxruntime`, `tokenizers` and `huggingface_hub` to fetch
and run `Xenova/all-MiniLM-L6-v2`. The embeddings are then kept in the user's cache folder.
"""

import os
from collections import defaultdict
from pathlib import Path

import numpy as np
from answers import Array

NOUNS = Path("/usr/share/wordnet/data.noun")
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "eigenfit" / "glosses.npz"
MODEL = "Xenova/all-MiniLM-L6-v2"
CLASSES, TOKENS, BATCH = 500, 16, 256


def by_hypernym() -> list[list[str]]:
    """The glosses under each of the most frequent hypernyms, the largest class first."""
    classes = defaultdict(list)
    for line in NOUNS.read_text().splitlines():
        entry, _, gloss = line.partition(" | ")
        fields = entry.split()
        if not line.startswith(" ") and "@" in fields:
            classes[fields[fields.index("@") + 1]].append(gloss.strip())
    return sorted(classes.values(), key=len, reverse=True)[:CLASSES]


def embedded(texts: list[str]) -> Array:
    """The mean of each text's token vectors."""
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Padding, Tokenizer, Truncation

    tokenizer = Tokenizer.from_pretrained(MODEL).compile()
    lengths = {"padding": Padding(length=TOKENS), "truncation": Truncation(TOKENS)}
    session, means = InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx")), []
    for start in range(0, len(texts), BATCH):
        batch = tokenizer.encode_batch(texts[start : start + BATCH], **lengths)
        ids, mask = np.array([t.ids for t in batch]), np.array([t.attention_mask for t in batch])
        tokens = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        means.append((tokens * mask[..., None]).sum(axis=1) / mask.sum(axis=1, keepdims=True))
    return np.concatenate(means).astype(np.float32)


def glosses(rows: int, classes: int) -> tuple[Array, Array]:
    """Up to this many rows, drawn from the largest classes."""
    if not CACHE.exists():
        groups = by_hypernym()
        labels = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        CACHE.parent.mkdir(parents=True, exist_ok=True)
        np.savez(CACHE, x=embedded([gloss for group in groups for gloss in group]), y=labels)
    with np.load(CACHE) as saved:
        x, y = saved["x"], saved["y"]
    drawn = np.random.default_rng(0).permutation(np.flatnonzero(y < classes))[:rows]
    return x[drawn], y[drawn]
