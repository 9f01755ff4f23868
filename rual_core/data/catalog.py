"""Lookup of stored datasets by name, in RUAL_HOME and in shared storage."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rual_core.data import demo
from rual_core.data.demo import DEMO, generate_demo
from rual_core.data.manifest import DOWNLOAD_SIZES, FORMAT, Manifest
from rual_core.data.samples import DatasetContent
from rual_core.data.store import Dataset, read_manifest, write_store
from rual_core.errors import DamagedFileError, UserError
from rual_core.files import get_home
from rual_core.storage import StoragePath, get_shared_storage, get_storage_path, lock_for_writing
from rual_core.versions import hash_source


def get_dataset_path(name: str) -> Path:
    if name == DEMO:  # the name has the generator's hash, so a stored copy is never stale
        return get_home() / "cache" / f"demo-{FORMAT}-{hash_source(Path(demo.__file__))}.arrow"
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise UserError(f"Invalid dataset name {name!r}: use up to 64 of A-Z a-z 0-9 . _ -")
    return get_home() / "data" / f"{name}.arrow"


def list_imported_datasets() -> list[str]:
    directory = get_home() / "data"
    filenames = {
        *StoragePath.from_location(directory).list_names(),
        *get_storage_path(directory).list_names(),
    }
    return sorted(
        filename.removesuffix(".arrow") for filename in filenames if filename.endswith(".arrow")
    )


def check_name_available(name: str, replace: bool) -> None:
    if name == DEMO:
        raise UserError(f"The name {DEMO!r} is reserved for the built-in dataset. Choose another.")
    if _find_copies(name) and not replace:
        raise UserError(f"Dataset {name!r} exists. Choose another name, or pass --replace.")


def save_dataset(name: str, content: DatasetContent, replace: bool = False) -> Dataset:
    path = get_dataset_path(name)
    with lock_for_writing(path):
        check_name_available(name, replace)
        write_store(path, name, content)
        if get_shared_storage():
            get_storage_path(path).upload(path)
    return Dataset(path)


def share_dataset(name: str) -> None:
    """Upload the dataset to shared storage if it exists only on this node."""
    path = get_dataset_path(name)
    if name != DEMO and not get_storage_path(path).exists():
        get_storage_path(path).upload(path)


def load_manifest(name: str) -> Manifest:
    if name == DEMO:
        return _open_demo().manifest
    manifest, *other_manifests = map(read_manifest, _require_copies(name))
    if any(other.fingerprint != manifest.fingerprint for other in other_manifests):
        raise UserError(
            f"{get_home()} and {get_shared_storage()} hold different data under the name {name!r}. "
            "Reimport the correct dataset with --storage and --replace."
        )
    return manifest


def load_readable_manifests(
    names: list[str], on_error: Callable[[UserError], None]
) -> list[Manifest]:
    """Return the manifests that can be read, so that one damaged dataset blocks no other."""
    manifests = []
    for name in names:
        try:
            manifests.append(load_manifest(name))
        except UserError as error:
            on_error(error)
    return manifests


def open_dataset(name: str, fingerprint: str | None = None) -> Dataset:
    """Open a dataset. Each node downloads it from shared storage once, cached by fingerprint."""
    fingerprint = fingerprint or load_manifest(name).fingerprint
    local_path, cached_path = (
        get_dataset_path(name),
        get_home() / "cache" / f"data-{fingerprint}.arrow",
    )
    if name == DEMO:
        return _open_demo()
    if (
        local_path.exists()
        and read_manifest(StoragePath.from_location(local_path)).fingerprint == fingerprint
    ):
        return Dataset(local_path)
    with lock_for_writing(cached_path):
        with suppress(DamagedFileError, FileNotFoundError):
            return Dataset(cached_path)
        _require_copies(name)[-1].download(cached_path)
        if (dataset := Dataset(cached_path)).manifest.fingerprint != fingerprint:
            cached_path.unlink()
            raise UserError(f"Dataset {name!r} was replaced. Run the command again.")
    return dataset


def _open_demo() -> Dataset:
    """Open this node's copy of the demo dataset, generating it if it is missing or corrupt."""
    with suppress(DamagedFileError, FileNotFoundError):
        return Dataset(get_dataset_path(DEMO))
    write_store(get_dataset_path(DEMO), DEMO, generate_demo())
    return Dataset(get_dataset_path(DEMO))


def _find_copies(name: str) -> list[StoragePath]:
    """Return the paths of the existing copies: local first, then shared storage."""
    path = get_dataset_path(name)
    candidates = [
        StoragePath.from_location(path),
        *([get_storage_path(path)] if get_shared_storage() else []),
    ]
    return [candidate for candidate in candidates if candidate.exists()]


def _require_copies(name: str) -> list[StoragePath]:
    if not (copies := _find_copies(name)):
        subcommand = f"fetch {name}" if name in DOWNLOAD_SIZES else f"import PATH --name {name}"
        raise UserError(
            f"No dataset is named {name!r}. "
            f"Available: {', '.join([DEMO, *list_imported_datasets()])}. "
            f"Add it with `rual data {subcommand}`."
        )
    return copies
