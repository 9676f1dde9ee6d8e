"""Arrays of other libraries, through DLPack."""

import sys
from typing import Any

import numpy as np

from ._storage import BFLOAT16


def on_host(value: Any, keep_bfloat16: bool = False) -> Any:
    """A tensor as a NumPy array: its own memory on the CPU, and a copy from a GPU. Anything else as it is."""
    if (
        isinstance(value, np.ndarray)
        or not hasattr(value, "__dlpack_device__")
        or hasattr(value, "null_count")
    ):
        return value
    is_torch = type(value).__module__.partition(".")[0] == "torch"
    if is_torch:
        value = value.detach().cpu()
    if "bfloat16" in str(value.dtype):
        # NumPy's DLPack has no such type.
        if is_torch and keep_bfloat16:
            return np.from_dlpack(value.view(sys.modules["torch"].int16)).view(BFLOAT16)
        if keep_bfloat16 and hasattr(value, "__array__"):
            return np.asarray(value)
        value = value.float() if is_torch else value.astype(np.float32)
    return np.from_dlpack(value) if value.__dlpack_device__()[0] == 1 else np.from_dlpack(value, device="cpu")
