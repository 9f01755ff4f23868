"""MLflow's SQLite database in RUAL_HOME, migrated when MLflow is upgraded or RUAL_HOME moves."""

import re
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import mlflow
from mlflow.db import commands

from rual_core.errors import UserError
from rual_core.files import discard_partial, get_home, write_atomically

SCHEMA_VERSION = zlib.crc32(mlflow.__version__.encode()) >> 1
"""SQLite's `user_version` of a database that the installed MLflow version can read."""


def get_database_path() -> Path:
    return get_home() / "mlflow.db"


def get_sqlite_uri(path: Path) -> str:
    if re.search(r"\?|%[0-9A-Fa-f]{2}", str(path)):  # the URI would name another file
        raise UserError(f"A SQLite URI cannot contain the ? or % in {path}. Move RUAL_HOME.")
    return f"sqlite:///{path}"


def get_artifacts_directory() -> Path:
    return get_home() / "artifacts"


def prepare_database(experiment: str) -> None:
    """Create or migrate the database. The caller must hold the interprocess lock."""
    path = get_database_path()
    try:
        if not path.exists():  # atomically, since MLflow cannot open a partially created database
            discard_partial(path)
            with write_atomically(path) as temp_path:
                mlflow.MlflowClient(get_sqlite_uri(temp_path))
                with closing(sqlite3.connect(temp_path)) as database:
                    database.execute(f"pragma user_version = {SCHEMA_VERSION}")
        with closing(sqlite3.connect(path, timeout=60)) as database:
            if database.execute("pragma user_version").fetchone() != (SCHEMA_VERSION,):
                _migrate_schema(database, path)
            _update_artifact_paths(database, experiment)
    except sqlite3.Error as error:
        raise UserError(f"Cannot use {path}: {error}.") from None


def _migrate_schema(database: sqlite3.Connection, path: Path) -> None:
    """Run MLflow's non-transactional migrations. A failed or killed one is undone from a backup."""
    backup = path.with_name(f".{path.name}.migrating")  # cannot collide with a user's backup

    def restore_backup() -> None:
        with closing(sqlite3.connect(backup)) as backup_database:
            backup_database.backup(database)

    if backup.exists():
        restore_backup()
    else:
        with (
            write_atomically(backup) as temp_path,
            closing(sqlite3.connect(temp_path)) as backup_database,
        ):
            database.backup(backup_database)
    try:
        commands.main(["upgrade", get_sqlite_uri(path)], standalone_mode=False)
    except Exception as error:  # Alembic, SQLAlchemy and MLflow each raise their own types
        restore_backup()
        backup.unlink()
        raise UserError(
            f"MLflow {mlflow.__version__} cannot migrate {path}, which is unchanged: {error}. "
            "If a newer MLflow wrote it, upgrade MLflow."
        ) from None
    backup.unlink()
    database.execute(f"pragma user_version = {SCHEMA_VERSION}")


def _update_artifact_paths(database: sqlite3.Connection, experiment: str) -> None:
    """Rewrite the absolute artifact paths in SQL, since MLflow has no API to update them."""
    query = "select artifact_location from experiments where name = ?"
    row, new_uri = (
        database.execute(query, [experiment]).fetchone(),
        get_artifacts_directory().as_uri(),
    )
    if not row or row[0] == new_uri or not get_artifacts_directory().is_dir():
        return
    parameters = {"old": row[0], "new": new_uri}
    with database:
        for table, column in ("experiments", "artifact_location"), ("runs", "artifact_uri"):
            database.execute(
                f"update {table} set {column} = :new || substr({column}, length(:old) + 1) "
                f"where instr({column} || '/', :old || '/') = 1",
                parameters,
            )
