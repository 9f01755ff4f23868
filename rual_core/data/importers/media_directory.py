"""Matching of sample ids to the clips in a --media directory."""

from collections import defaultdict
from pathlib import Path

from rual_core.data.importers.file_cells import UnmatchedFile
from rual_core.data.media import MEDIA_SUFFIXES
from rual_core.errors import UserError

MAX_DEPTH = 4


def has_media_suffix(name: str) -> bool:
    return name.lower().endswith(MEDIA_SUFFIXES)


class MediaIndex:
    """Finds `ID.ext`, `VIDEO_CLIP.ext` or `VIDEO/CLIP.ext`, else `ID.ext` in any subdirectory."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._by_path: dict[str, list[Path]] = defaultdict(list)
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for parent, directory_names, file_names in directory.walk(follow_symlinks=True):
            parts = parent.relative_to(directory).parts
            directory_names[:] = filter(_is_visible, directory_names * (len(parts) < MAX_DEPTH))
            for name in filter(has_media_suffix, filter(_is_visible, file_names)):
                path = parent / name
                self._by_path[_normalize_key("/".join([*parts, path.stem]))].append(path)
                self._by_stem[_normalize_key(path.stem)].append(path)
        if not self._by_path:
            raise UserError(f"--media {directory} contains no {', '.join(MEDIA_SUFFIXES)} file.")

    def find_clip(self, sample_id: str) -> Path | UnmatchedFile:
        key = _normalize_key(sample_id)
        paths = self._by_path.get(key) or self._by_stem.get(key)
        if not paths:
            return UnmatchedFile(f"{self._directory} has no clip named {key}")
        if len(paths) > 1:
            first_path, second_path, *_ = sorted(paths)
            raise UserError(
                f"the id {sample_id!r} matches both {first_path} and {second_path}. Remove one, "
                "or name each row's file in a column."
            )
        return paths[0]


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX"))


def _normalize_key(name: str) -> str:
    return name.replace("$_$", "_").replace("/", "_")
