"""Whether a run's data is still the data that its dataset name refers to."""

from rual_core.data.catalog import list_imported_datasets, load_manifest
from rual_core.errors import UserError
from rual_platform.results import DataStatus


def get_current_fingerprint(name: str) -> str | None:
    """Return None unless `name` is a readable imported dataset; stored results do not need it."""
    try:
        return load_manifest(name).fingerprint if name in list_imported_datasets() else None
    except UserError:
        return None


def get_data_status(name: str, fingerprint: str) -> DataStatus:
    if (current_fingerprint := get_current_fingerprint(name)) is None:
        return "unknown"
    return "current" if fingerprint == current_fingerprint else "replaced"


def format_replaced_warning(name: str, fingerprint: str) -> str:
    return (
        f"Dataset {name} was replaced. These runs used its earlier data (fingerprint "
        f"{fingerprint}), not the data that the name refers to now."
    )
