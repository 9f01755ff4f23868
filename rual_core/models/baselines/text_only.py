"""Mean-pooled text features only: the unimodal baseline for every fusion model."""

from collections.abc import Mapping
from typing import Any

from rual_core.config import Config
from rual_core.data.manifest import TEXT
from rual_core.models.baselines.concat import Concat
from rual_core.packed import Packed
from rual_core.registry.builtin import TEXT_ONLY


class TextOnly(Concat):
    spec = TEXT_ONLY

    def __init__(self, config: Config, widths: Mapping[str, int], classes: int) -> None:
        super().__init__(config, {TEXT: widths[TEXT]}, classes)

    def read(self, modality: str, steps: Packed) -> Any:
        return super().read(modality, steps) if modality == TEXT else None
