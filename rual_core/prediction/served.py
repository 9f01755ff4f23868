"""The MLflow pyfunc entry point of an export. It takes and returns a data frame."""

import base64
import binascii
import math
from typing import Any

from rual_core.data.manifest import IMAGE
from rual_core.errors import UserError
from rual_core.prediction.predictor import Predictor


class PyfuncModel:
    def __init__(self, directory: str) -> None:
        self._predictor = Predictor(directory)

    def predict(self, frame: Any) -> Any:
        rows = [
            {key: _decode_cell(key, cell) for key, cell in row.items()}
            for row in frame.to_dict("records")
        ]
        return type(frame)(self._predictor.predict(rows))


def _decode_cell(key: str, cell: Any) -> Any:
    if isinstance(cell, float) and math.isnan(cell):  # a data frame stores missing values as NaN
        return None
    if key in (IMAGE, "media") and isinstance(cell, str):  # a path would expose the server's files
        try:
            return base64.b64decode("".join(cell.split()), validate=True)
        except binascii.Error:
            raise UserError(f"{key} must be a file's bytes in base64.") from None
    return cell


_load_pyfunc = PyfuncModel
