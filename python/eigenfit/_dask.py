"""Dask arrays and frames. Each pass is a few tasks that run where the partitions are.

Dask is imported only once one of its collections turns up.
"""

import numbers
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any
from uuid import uuid4

import numpy as np

from . import _labels, _native
from ._settings import Array, Place, Rows, place
from ._storage import for_native, is_narrow, is_sparse


def is_dask(value: Any) -> bool:
    # Wrappers such as xarray's have the same protocol, whatever they hold.
    return type(value).__module__.startswith("dask.")


def gathered(value: Any) -> Any:
    """`value` in this process's memory."""
    return value.compute() if is_dask(value) else value


def names(X: Any) -> Array | None:
    columns = list(getattr(X, "columns", [None]))
    return np.array(columns, dtype=object) if all(isinstance(name, str) for name in columns) else None


def _as_array(frame: Any) -> Any:
    import dask

    if dask.config.get("array.query-planning", None):
        raise ValueError("Dask cannot make an array of a frame while array.query-planning is set; unset it")
    return frame.to_dask_array()


def new_name() -> str:
    return f"eigenfit-{uuid4().hex}"


def _is_single(dtype: Any) -> bool:
    return dtype == np.float32 or is_narrow(dtype)


def _length(block: Any) -> int:
    return block.shape[0]


def _stored(block: Any) -> int:
    return block.nnz if is_sparse(block) else block.size


def _same(block: Any) -> Any:
    return block if is_sparse(block) else np.asarray(block)


def as_matrix(X: Any) -> Any:
    """A lazy array whose blocks hold whole rows."""
    dtypes = list(X.dtypes) if hasattr(X, "columns") else [X.dtype]
    if X.ndim != 2:
        raise ValueError(f"Expected 2D array, got {X.ndim}D array instead.")
    for column, dtype in enumerate(dtypes):
        if dtype.kind not in "biuf" and not is_narrow(dtype):
            where = f"column {X.columns[column]!r}" if hasattr(X, "columns") else "X"
            raise ValueError(f"{where} has dtype {dtype}; only real numbers are supported")
    if hasattr(X, "columns") or not is_narrow(X.dtype):
        X = X.astype(np.float32 if all(map(_is_single, dtypes)) else np.float64)
    X = _as_array(X) if hasattr(X, "columns") else X
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})


def _client() -> Any:
    """The cluster that `dask.compute` would use, if it would use one."""
    from dask.base import get_scheduler

    client = getattr(get_scheduler(), "__self__", None)
    return client if hasattr(client, "who_has") else None


def _delayed_blocks(array: Any) -> list[Any]:
    from dask.core import flatten
    from dask.delayed import Delayed

    if hasattr(array, "to_delayed"):
        return list(array.to_delayed().ravel())
    # With query planning, an array has only the protocol of a collection.
    array = array.optimize()
    graph = array.__dask_graph__()
    return [Delayed(key, graph) for key in flatten(array.__dask_keys__())]


def _of_each_block(function: Callable[[Any], Any], array: Any) -> tuple[Any, ...]:
    import dask

    return tuple(dask.compute(*map(dask.delayed(function), _delayed_blocks(array))))


def _persisted(array: Any) -> Any:
    client = _client()
    is_settled = client is None or set(array.dask) == {future.key for future in client.futures_of(array)}
    return array if is_settled else array.persist()


def pinned(array: Any) -> Any:
    """`array` with blocks of known length, kept on the workers if there is a cluster."""
    array = _persisted(array)
    if np.isnan(array.shape[0]):
        chunks = (_of_each_block(_length, array), *array.chunks[1:])
        array = _persisted(array.map_blocks(_same, chunks=chunks, dtype=array.dtype, meta=_same(array._meta)))
    return array


def as_vector(column: Any) -> Any:
    column = _as_array(column) if hasattr(column, "to_dask_array") else column
    if column.ndim != 1:
        raise ValueError(f"y and sample_weight should be 1d arrays, got {column.ndim} dimensions instead.")
    return pinned(column)


def _encoded(block: Any) -> tuple[Array, Array]:
    labels = np.asarray(block)
    # Dask turns nullable, Arrow and categorical columns into objects, whatever they hold.
    if labels.dtype == object and all(isinstance(label, numbers.Real | np.bool_) for label in labels):
        labels = np.array(labels.tolist())
    return _labels.encode(labels, place())


def _classes(block: Any) -> Array:
    return _encoded(block)[0]


def _numbered(block: Any, classes: Array) -> Array:
    found, codes = _encoded(block)
    return np.searchsorted(classes, found).astype(np.uint32).take(codes)


def encode(y: Any) -> tuple[Array, Any]:
    """The sorted classes, and a lazy array of each row's index among them. Only the classes travel."""
    y = as_vector(y)
    found = _of_each_block(_classes, y)
    classes = np.unique(np.concatenate([part for part in found if len(part)] or found))
    return classes, y.map_blocks(_numbered, classes=classes, meta=np.empty(0, np.uint32))


def _run(request: bytes, shared: tuple[Any, ...], starts: Sequence[int], *blocks: Any) -> list[bytes]:
    """Runs a pass on some partitions, each given as X, labels, weights and groups."""
    device, n_jobs, class_names, n_groups = shared
    answers = []
    for index, start in enumerate(starts):
        x, *sides = blocks[4 * index : 4 * index + 4]
        labels, weights, groups = (
            None if side is None else np.require(side, None, ["C", "A"]) for side in sides
        )
        rows = Rows(for_native(x), labels, class_names, weights, groups, n_groups, start)
        answers.append(_native.run_pass(rows, place(device, n_jobs), request))
    return answers


class Partitions:
    """The blocks of X with their labels, weights and groups. The native backend reads the public fields."""

    def __init__(self, rows: Rows, where: Place) -> None:
        import dask.array as da

        x, self._client = rows.x, _client()
        sides: tuple[Any, ...] = (rows.labels, rows.weights, rows.groups)
        self.shape = (int(x.shape[0]), int(x.shape[1]))
        self.single = bool(_is_single(x.dtype))
        self.density = None
        if is_sparse(x._meta):
            self.density = max(sum(_of_each_block(_stored, x)), self.shape[0]) / self.shape[0] / self.shape[1]
        device = os.environ.get("EIGENFIT_DEVICE") or "auto" if where.name == "auto" else where.name
        # The solver must know the arithmetic beforehand, so a worker's own settings may not narrow float64.
        device = "cpu" if device == "auto" and not self.single else device
        self.on_gpu = device == "gpu"
        self.bare = all(side is None for side in sides)
        self._shared = (device, where.threads or None, rows.class_names, rows.n_groups)
        self._threads = self._client.nthreads() if self._client else {}
        lengths = x.chunks[0]
        columns = [self._blocks(x)]
        for side in sides:
            if side is None:
                columns.append([None] * len(lengths))
            elif len(side) != self.shape[0]:
                raise ValueError(f"sample_weight.shape == {side.shape}, expected {self.shape[:1]}")
            else:
                side = (
                    side.rechunk((lengths,)) if is_dask(side) else da.from_array(side, (lengths,), name=False)
                )
                columns.append(self._blocks(pinned(side)))
        starts = np.cumsum((0, *lengths)).tolist()
        self._parts = [
            (starts[i], blocks) for i, blocks in enumerate(zip(*columns, strict=True)) if lengths[i]
        ]

    def _blocks(self, array: Any) -> list[Any]:
        if self._client is None:
            return _delayed_blocks(array)
        return sorted(self._client.futures_of(array), key=lambda future: future.key[1])

    def run(self, request: bytes) -> list[bytes]:
        """Each partition's answer, in order, so that the result does not depend on where they are."""
        if self._client is None:
            import dask

            tasks = [
                dask.delayed(_run)(request, self._shared, [start], *blocks) for start, blocks in self._parts
            ]
            return [answers[0] for answers in dask.compute(*tasks)]
        shares = self._shares()
        futures = [self._submit(request, share) for share in shares]
        results = zip(shares, self._client.gather(futures), strict=True)
        by_part = {i: answer for share, answers in results for i, answer in zip(share, answers, strict=True)}
        return [by_part[i] for i in range(len(self._parts))]

    def _shares(self) -> list[list[int]]:
        """The partitions of each task. Tasks cost milliseconds, so each worker thread gets one."""
        holders = self._client.who_has([blocks[0] for _, blocks in self._parts])
        held: dict[str, list[int]] = defaultdict(list)
        shares = []
        for i, (_, blocks) in enumerate(self._parts):
            workers = holders.get(blocks[0].key)
            if workers:
                held[min(workers, key=lambda worker: len(held[worker]))].append(i)
            else:
                shares.append([i])
        for worker, parts in held.items():
            count = min(self._threads.get(worker, 1), len(parts))
            shares += [parts[first::count] for first in range(count)]
        return shares

    def _submit(self, request: bytes, share: list[int]) -> Any:
        starts = [self._parts[i][0] for i in share]
        blocks = [block for i in share for block in self._parts[i][1]]
        return self._client.submit(_run, request, self._shared, starts, *blocks, key=new_name())


def lazily(x: Any, compute: Callable[[Array], Array]) -> Any:
    """`compute` on each block of `x`, when its result is asked for."""
    # The shape and type of a result are those of any other row's.
    empty = compute(np.zeros((1, x.shape[1]), x.dtype))[:0]
    layout = {"drop_axis": 1} if empty.ndim == 1 else {"chunks": (x.chunks[0], empty.shape[1:])}
    return x.map_blocks(_on_block, compute, empty=empty, meta=empty, name=new_name(), **layout)


def _on_block(block: Array, compute: Callable[[Array], Array], empty: Array, block_id: Any) -> Array:
    try:
        return compute(block) if block.shape[0] else empty
    except ValueError as error:
        raise ValueError(f"in block {block_id[0]}: {error}") from None
