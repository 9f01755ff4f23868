"""Sample ids from a table's id, video, clip and dialogue columns."""

from collections.abc import Iterable, Sequence

from rual_core.data.tables import Table

DIALOGUE_COLUMNS = "dialogue_id", "dialog_id", "conversation_id", "scene_id", "dialogue"
EPISODE_COLUMNS = "season", "episode"


def build_sample_ids(
    table: Table, cells_by_role: dict[str, list[str]], file_splits: Sequence[str], names: list[str]
) -> tuple[list[str] | None, dict[str, list[str]]]:
    """Return the ids if the table has any, and the dialogues by column name if the ids need them.

    `file_splits` is the split of each row's file, and `names` are the columns without a role.
    """
    ids, videos = cells_by_role.get("id"), cells_by_role.get("video")
    dialogues: dict[str, list[str]] = {}
    if ids is None:
        if videos is None or "clip" not in cells_by_role:
            return None, {}
        ids = _join_cells("$_$", videos, cells_by_role["clip"])
    elif _has_duplicates(file_splits, ids) and all(ids):
        if column := next((name for name in DIALOGUE_COLUMNS if name in names), None):
            keys = table.read_identifiers(column)
            if _has_duplicates(file_splits, keys, ids):  # EmoryNLP numbers scenes per episode
                episodes = [table.get_texts(name) for name in EPISODE_COLUMNS if name in names]
                keys = _join_cells("_", *episodes, keys)
            dialogues = {column: keys}
            # These are the names of MELD's clips.
            ids = [f"dia{key}_utt{number}" for key, number in zip(keys, ids, strict=True)]
        elif videos:
            ids = _join_cells("$_$", videos, ids)
    if any(file_splits) and _has_duplicates(ids) and all(ids):  # each file restarts its numbering
        ids = _join_cells("/", file_splits, ids)
        dialogues = {name: _join_cells("/", file_splits, keys) for name, keys in dialogues.items()}
    return ids, dialogues


def _join_cells(separator: str, *columns: Iterable[str]) -> list[str]:
    return [separator.join(cells) for cells in zip(*columns, strict=True)]


def _has_duplicates(*columns: Sequence[str]) -> bool:
    return len(set(zip(*columns, strict=True))) < len(columns[0])
