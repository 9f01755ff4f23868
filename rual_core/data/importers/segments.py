"""Tables of video segments, such as MMSA's label.csv, with the fields that a layout omits."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rual_core.data.cells import parse_number
from rual_core.data.importers.roles import ROLES
from rual_core.data.splits import read_splits
from rual_core.data.tables import read_table
from rual_core.errors import UserError, prefix_errors

INTERVAL_COLUMNS = "start", "end", "video", "clip", "label"
"""The column order of MOSI's OpinionLevelSentiment.csv, which has no header."""


@dataclass
class Segment:
    video: str
    clip: str | None = None
    start: float | None = None
    end: float | None = None
    label: Any = None
    """A number, a class name, or a row of a .csd file."""
    text: str | None = None
    split: str | None = None
    location: str = ""

    @property
    def id(self) -> str:
        return f"{self.video}$_${self.clip}"


def read_segments(path: Path, *required_roles: str) -> list[Segment]:
    with prefix_errors(path):
        default_header = INTERVAL_COLUMNS if "end" in required_roles else ()
        table = read_table(
            path, [ROLES[role] for role in ("video", *required_roles)], default_header
        )
        columns: dict[str, list] = {"location": [f"{path.name} row {row}" for row in table.rows]}
        for role in "video", "clip", "start", "end", "label", "text", "split":
            if name := table.find_column(ROLES[role]):
                is_number = role in ("start", "end")
                columns[role] = (
                    table.get_numbers(name).tolist() if is_number else table.get_texts(name)
                )
        if "label" in columns:
            columns["label"] = [
                cell if (number := parse_number(cell)) is None else number
                for cell in columns["label"]
            ]
        if "split" in columns:
            columns["split"] = read_splits(columns["split"], table.rows)
    return [
        Segment(**dict(zip(columns, row, strict=True)))
        for row in zip(*columns.values(), strict=True)
    ]


def parse_video_id(name: str) -> str | None:
    """Return the video id in a clip id such as `video$_$3`, `video[3]` or `video_3`."""
    match = re.fullmatch(r"(.+?)(\$_\$\d+|\[\d+\]|_\d+)", name)
    return match[1] if match else None


def read_video_splits(videos: list[str], table_path: Path | None) -> list[str]:
    """Return each video's split from `table_path`, or empty strings if it is None."""
    if not table_path:
        return [""] * len(videos)
    splits: dict[str, str] = {}
    for segment in read_segments(table_path, "split"):
        if splits.setdefault(segment.video, str(segment.split)) != segment.split:
            raise UserError(f"{segment.location}: video {segment.video} is in two splits.")
    if missing_videos := [video for video in videos if video not in splits]:
        raise UserError(f"{table_path} has no split for video {missing_videos[0]}.")
    return [splits[video] for video in videos]
