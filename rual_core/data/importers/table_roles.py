"""Selection of a table's header, and of the column of each role."""

from contextlib import suppress
from pathlib import Path

from rual_core.data.cells import normalize_column_name, parse_number
from rual_core.data.importers.options import ImportOptions
from rual_core.data.importers.roles import ROLES
from rual_core.data.importers.vector_cells import is_vector_cell
from rual_core.data.tables import MissingColumnsError, Table, read_table
from rual_core.errors import UserError, make_unknown_name_error

TABLE_ROLES = [role for role in ROLES if role not in ("start", "end")]
FILE_COLUMNS = "file", "filename", "file_name", "path", "file_path", "media", "audio"
"""Names that identify a header in prediction, where a column of clips may be the only input."""


def open_table(path: Path, options: ImportOptions) -> tuple[Table, dict[str, str]]:
    """Return the table and the column name of each role."""
    if unknown_roles := [role for role in options.column if role not in TABLE_ROLES]:
        raise make_unknown_name_error("role", unknown_roles[0], TABLE_ROLES)
    explicit_columns = {role: normalize_column_name(name) for role, name in options.column.items()}
    reserved_names = {*explicit_columns.values(), *options.ignored_names}
    recognized_names = dict(ROLES)
    if options.manifest and (label_column := options.manifest.source.label_column):
        recognized_names["label"] = (label_column, *ROLES["label"])
    aliases = {
        role: [explicit_columns[role]]
        if role in explicit_columns
        else [name for name in recognized_names[role] if name not in reserved_names]
        for role in TABLE_ROLES
    }
    table = _find_table(path, aliases, options)
    role_columns = {
        role: name for role in TABLE_ROLES if (name := table.find_column(aliases[role]))
    }
    if "video" in role_columns and is_vector_cell(next(table.iter_cells(role_columns["video"]))):
        del role_columns["video"]
    if "text" in options.ignored_names and "text" not in (*table.names, *explicit_columns):
        role_columns.pop("text", None)  # --ignore text names the modality, not a column
    if "label" in role_columns:
        _check_header_is_not_sample(table, role_columns["label"])
    return table, role_columns


def make_column_hint(options: ImportOptions) -> str:
    label_hint = "" if options.required_modalities else " --column label=NAME"
    return (
        f" Specify the columns with --column text=NAME{label_hint}. NAME may be a position, "
        "from 1. If the table has no header, add --no-header."
    )


def _find_table(path: Path, aliases: dict[str, list[str]], options: ImportOptions) -> Table:
    """Prefer a header that names an input, since a title above it may contain one other name."""
    required_columns = [aliases[role] for role in options.column]
    input_names, other_names = aliases["text"], []
    if options.required_modalities:
        input_names = [*input_names, *aliases["image"], *aliases["media"]]
        input_names += options.required_modalities
        input_names += [name for patterns in options.feature_columns.values() for name in patterns]
        id_names = [name for role in ("id", "video", "clip", "label") for name in aliases[role]]
        other_names = [[*input_names, *id_names, *FILE_COLUMNS]]
    elif "label" not in options.column:
        required_columns.append(aliases["label"])
    has_header = not options.no_header
    with suppress(MissingColumnsError):
        return read_table(path, [input_names, *required_columns], has_header=has_header)
    try:
        return read_table(path, [*other_names, *required_columns], has_header=has_header)
    except MissingColumnsError as error:
        raise UserError(f"{error}{make_column_hint(options)}") from None


def _check_header_is_not_sample(table: Table, label_column: str) -> None:
    """A column that is chosen by position accepts any first row as the header."""
    header_cell = table.header[table.names.index(label_column)]
    if (
        header_cell
        and header_cell != label_column
        and (
            parse_number(header_cell) is not None
            or header_cell in map(normalize_column_name, table.get_texts(label_column))
        )
    ):
        raise UserError(
            f"the first row has a label in column {label_column}, so it appears to be a sample. "
            "Pass --no-header, or choose the columns by name."
        )
