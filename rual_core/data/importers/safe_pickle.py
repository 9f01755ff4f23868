"""Restricted unpickling that builds containers and NumPy arrays, and calls nothing else.

NumPy does not validate a pickled dtype, so a crafted file can make it read bytes as object
pointers. A pickle can therefore call only the validating constructors here, never NumPy's.
"""

import math
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from rual_core.errors import UserError


class _ValidatedDtype:
    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "biufSUO":
            raise UserError(f"it contains an array of {self.dtype}, not of numbers or text.")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        version, shape, pickled_dtype, is_fortran_order, content = state
        if pickled_dtype.dtype.hasobject and len(content) != math.prod(shape):
            raise ValueError("an array's content does not match its shape")
        super().__setstate__((version, shape, pickled_dtype.dtype, is_fortran_order, content))


def _build_array(
    content: bytes, pickled_dtype: _ValidatedDtype, shape: Any, order: Any, axes: Any = None
) -> np.ndarray:
    if not isinstance(content, bytes | bytearray):
        raise ValueError("an array's content is not bytes")
    array = np.frombuffer(content, pickled_dtype.dtype)
    return array.reshape(shape).transpose(axes) if axes else array.reshape(shape, order=order)


def _build_scalar(pickled_dtype: _ValidatedDtype, content: bytes | str) -> Any:
    if not content:  # an empty string
        return pickled_dtype.dtype.type()
    buffer = content.encode("latin1") if isinstance(content, str) else content  # from Python 2
    return _build_array(buffer, pickled_dtype, (), "C")[()]


ALLOWED_GLOBALS: dict[str, Any] = {
    "numpy.ndarray": None,  # only ever passed to _reconstruct
    "numpy._core.multiarray._reconstruct": lambda *_: _Array(0),
    "numpy._core.multiarray.scalar": _build_scalar,
    "numpy._core.numeric._frombuffer": _build_array,
    "numpy.dtype": _ValidatedDtype,
    "collections.OrderedDict": OrderedDict,
    # Protocol 2 serializes bytes through these.
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "__builtin__.bytes": lambda: b"",
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = f"{module}.{name}".replace("numpy.core.", "numpy._core.")
        if module.partition(".")[0] == "pandas":
            raise UserError(
                "it is a pickled pandas DataFrame or Series, and loading one could run code. If "
                'you trust it, convert it with pandas.read_pickle(PATH).to_parquet("table.parquet")'
                ", and import that file."
            )
        if key not in ALLOWED_GLOBALS:
            raise UserError(
                f"refused: the pickle names {module}.{name}, which could run code. "
                "Only plain containers and NumPy arrays are loaded."
            )
        return ALLOWED_GLOBALS[key]


def load_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            return _RestrictedUnpickler(file, encoding="latin1").load()
        except (UserError, OSError):
            raise
        except Exception as error:  # the pickle module documents no narrower set
            raise UserError(
                f"not a complete pickle ({error}). If it is truncated, download it again."
            ) from None
