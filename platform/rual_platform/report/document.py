"""The format-independent document model of a report. All strings are plain text."""

import re
from dataclasses import dataclass, field

from matplotlib.figure import Figure as MatplotlibFigure

from rual_platform.report.results import RunGroup, StudyResults


@dataclass(frozen=True)
class Cell:
    text: str
    mean: float | None = None
    std: float | None = None
    group: RunGroup | None = None
    """The runs that the value aggregates. None for a label or a published value."""


@dataclass(frozen=True)
class Row:
    cells: list[Cell]
    emphasis: bool = False

    @classmethod
    def from_cells(cls, *cells: Cell | str, emphasis: bool = False) -> Row:
        return cls([Cell(cell) if isinstance(cell, str) else cell for cell in cells], emphasis)


@dataclass(frozen=True)
class Table:
    slug: str
    title: str
    header: list[str]
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    block_type = "table"

    @property
    def number(self) -> str:
        """The title's prefix, such as `Table 5.`, or "" if the paper has no such table."""
        match = re.match(r"Table \d\.", self.title)
        return match[0] if match else ""

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it contains numbers."""
        return [
            any(row.cells[column].mean is not None for row in self.rows)
            for column in range(len(self.header))
        ]


@dataclass(frozen=True)
class Figure:
    slug: str
    title: str
    plot: MatplotlibFigure
    notes: list[str] = field(default_factory=list)
    block_type = "figure"


@dataclass(frozen=True)
class Notice:
    text: str
    block_type = "notice"


Block = Table | Figure | Notice


@dataclass(frozen=True)
class Section:
    title: str
    introduction: str
    blocks: list[Block]


@dataclass(frozen=True)
class Document:
    title: str
    byline: str
    sections: list[Section]
    results: StudyResults
