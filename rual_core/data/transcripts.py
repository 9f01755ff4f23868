"""Alternative transcripts for a dataset's samples, such as a speech recognizer's output."""

from pathlib import Path

from rual_core.data.importers.feature_files import find_id_indices
from rual_core.data.importers.roles import ROLES
from rual_core.data.store import Dataset
from rual_core.data.tables import read_table
from rual_core.errors import prefix_errors


def read_transcripts(path: Path, dataset: Dataset, split: str) -> dict[int, str]:
    """Return texts by row from an id and text table, header optional, that covers `split`."""
    rows = dataset.get_rows(split).tolist()
    with prefix_errors(path):
        table = read_table(path, [ROLES["id"], ROLES["text"]], default_columns=["id", "text"])
        ids = table.read_identifiers(str(table.find_column(ROLES["id"])))
        texts = table.get_texts(str(table.find_column(ROLES["text"])))
        indices = find_id_indices(ids, dataset.table["id"].take(rows).to_pylist())
    return {row: texts[index] for row, index in zip(rows, indices, strict=True)}
