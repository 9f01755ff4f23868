"""Assignment of a table's columns, feature files and clips to modalities."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rual_core.data.importers import file_columns
from rual_core.data.importers.feature_files import read_features
from rual_core.data.importers.options import ImportOptions
from rual_core.data.importers.roles import ROLES
from rual_core.data.importers.sample_columns import FileColumn, SampleColumns
from rual_core.data.importers.vector_cells import (
    find_first_cell,
    is_vector_cell,
    match_columns,
    read_numeric_columns,
    read_vector_column,
)
from rual_core.data.tables import Table
from rual_core.errors import UserError


@dataclass
class ModalityFinder:
    table: Table
    role_columns: dict[str, str]
    unused_columns: list[str]
    """The columns without a role. `attach_modalities` removes those that it uses."""
    directory: Path
    """The base of the paths in cells."""
    has_ids: bool
    """False if the sample ids are the rows' positions."""
    options: ImportOptions

    def attach_modalities(self, columns: SampleColumns) -> None:
        columns.media = self._find_clips(columns.ids)
        self._attach_vector_columns(columns)
        self._attach_feature_files(columns)
        columns.images = self._find_images()

    def _find_clips(self, ids: Sequence[str]) -> FileColumn | None:
        directory = Path(self.options.media or self.directory)
        if name := self.role_columns.get("media") or self._detect_media_column(directory):
            self._mark_used(name)
            return lambda: file_columns.iterate_clip_cells(self.table, name, directory)
        if not self.options.media:
            return None
        if not self.has_ids:
            raise UserError(
                f"no column names a file in --media {directory}, and there are no ids to match. "
                "Pass --column id=NAME or --column media=NAME."
            )
        clips = file_columns.match_clips(ids, directory)
        return lambda: clips

    def _detect_media_column(self, directory: Path) -> str | None:
        # Beside a clip or start column, a video's file spans several rows.
        if self.table.find_column(ROLES["start"]) and not self.options.media:
            return None
        roles = ["clip" if "clip" in self.role_columns else "video"]
        roles += ["id"] if self.options.media else []
        names = [*self.unused_columns, *filter(None, map(self.role_columns.get, roles))]
        return next(
            (name for name in names if file_columns.is_media_column(self.table, name, directory)),
            None,
        )

    def _attach_vector_columns(self, columns: SampleColumns) -> None:
        table, options = self.table, self.options
        for modality, patterns in options.feature_columns.items():
            names = match_columns(table, patterns)
            if self.role_columns.get("label") in names:
                raise UserError(f"--features {modality} includes the label column. Exclude it.")
            _add_modality(columns, modality, read_numeric_columns(table, names), "--features")
            self._mark_used(*names)
        stream_names = options.manifest.media if options.manifest else {}
        for name in self.unused_columns:
            first_cell = find_first_cell(table, name)
            is_required = name in options.required_modalities and name not in stream_names
            if is_vector_cell(first_cell) or (is_required and first_cell is not None):
                cells = read_vector_column(table, name, self.directory)
                _add_modality(columns, name, cells, "a column")
                self._mark_used(name)

    def _attach_feature_files(self, columns: SampleColumns) -> None:
        for modality, path in self.options.features:
            features, missing_count = read_features(modality, path, columns.ids)
            for name, cells in features.items():
                _add_modality(columns, name, cells, path)
            if not missing_count:
                continue
            summary = f"{path.name} lacks {missing_count} of {len(columns.ids)} ids"
            if not self.has_ids:  # the file may count from 1, which would shift every row
                raise UserError(
                    f"{summary}, which are the rows' positions from 0. Pass --column id=NAME."
                )
            columns.notes.append(f"{summary}, whose {' and '.join(features)} is absent.")

    def _find_images(self) -> FileColumn | None:
        table = self.table
        detected_names = (
            name
            for name in self.unused_columns
            if file_columns.is_image_cell(find_first_cell(table, name))
        )
        if not (name := self.role_columns.get("image") or next(detected_names, None)):
            if self.options.images:
                raise UserError("--images requires a column of file names: --column image=NAME.")
            return None
        self._mark_used(name)
        directory = Path(
            self.options.images or file_columns.find_image_directory(table, name, self.directory)
        )
        return lambda: (
            file_columns.resolve_file_cell(cell, directory) for cell in table.iter_cells(name)
        )

    def _mark_used(self, *names: str) -> None:
        self.unused_columns = [name for name in self.unused_columns if name not in names]


def _add_modality(columns: SampleColumns, name: str, cells: Iterable[Any], origin: object) -> None:
    if columns.features.setdefault(name, cells) is not cells:
        raise UserError(f"{name} is given twice, the second time by {origin}.")
