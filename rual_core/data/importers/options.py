"""The options of `rual data import` that describe a file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path

from rual_core.data.cells import normalize_column_name
from rual_core.data.labels import LabelOptions
from rual_core.data.manifest import Manifest
from rual_core.errors import UserError
from rual_core.progress import ProgressCallback, do_nothing

LABEL_OPTIONS = tuple(option.name for option in fields(LabelOptions))
COMMON_OPTIONS = "seed", "required_modalities", "manifest", "on_progress", "on_warning"
FLAG_BY_OPTION = {"feature_columns": "--features NAME=columns:"}


@dataclass(frozen=True)
class ImportOptions(LabelOptions):
    splits: Path | None = None
    labels: Path | None = None
    intervals: Path | None = None
    features: Sequence[tuple[str | None, Path]] = ()
    """(modality, path) of each feature file. With None, the file determines the modality."""
    feature_columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The names or wildcard patterns of the numeric columns that form a modality."""
    column: Mapping[str, str] = field(default_factory=dict)
    ignore: Sequence[str] = ()
    seed: int = 0
    required_modalities: Sequence[str] = ()
    """A model's modalities. Set only for prediction, which requires neither labels nor splits."""
    manifest: Manifest | None = None
    """In prediction, the model's training data, which defines the classes or the scale."""
    no_header: bool = False
    images: Path | None = None
    media: Path | None = None
    skip_invalid: bool = False
    transcribe: bool = False
    transcriber: str | None = None
    """The speech recognition model. Setting it implies `transcribe`."""
    on_progress: ProgressCallback = do_nothing
    on_warning: Callable[[str], None] = do_nothing

    @property
    def ignored_names(self) -> list[str]:
        return [*map(normalize_column_name, self.ignore)]

    @property
    def requests_transcripts(self) -> bool:
        return bool(self.transcribe or self.transcriber)

    def check_supported(self, layout: str, *names: str) -> None:
        """Raise if an option is set that is neither in `names` nor common to all layouts."""
        supported = *names, *LABEL_OPTIONS, *COMMON_OPTIONS
        for option in fields(self):
            if getattr(self, option.name) and option.name not in supported:
                flag = FLAG_BY_OPTION.get(option.name, f"--{option.name.replace('_', '-')}")
                raise UserError(f"{flag} does not apply to {layout}.")
