"""The cases of the robustness protocols, and the metric keys that name them."""

from collections.abc import Sequence
from typing import NamedTuple

from rual_core.data.manifest import AUDIO, TEXT, VISION, Manifest

SIGMAS = (0.0, 0.1, 0.3, 0.5, 0.7, 1.0)
TABLE_SIGMA = 0.5
NOISE_DRAW_COUNT = 3
ALL = "all"
ERASURE_RATES = tuple(tenths / 10 for tenths in range(10))
SEVERITIES = (5, 10)
TABLE_ERASURE = 0.5
COVERAGES = tuple(tenths / 10 for tenths in range(1, 11))


class SignalCase(NamedTuple):
    """A corruption of the clips themselves."""

    modality: str
    protocol: str
    level: int = 0

    @property
    def name(self) -> str:
        return self.protocol if self.modality == TEXT else f"{self.protocol}_{self.level}"


SIGNAL_CASES = (
    *(SignalCase(AUDIO, "snr", decibels) for decibels in (20, 10, 0)),
    SignalCase(VISION, "blur", 2),
    SignalCase(VISION, "occlusion", 25),
    SignalCase(VISION, "dropped_frames", 50),
    SignalCase(TEXT, "asr"),
)


def can_transcribe(manifest: Manifest) -> bool:
    return AUDIO in manifest.media and TEXT in manifest.encoded_modalities


def list_signal_cases(manifest: Manifest) -> list[SignalCase]:
    modalities = [*manifest.media, *[TEXT] * can_transcribe(manifest)]
    return [case for case in SIGNAL_CASES if case.modality in modalities]


class RobustnessCase(NamedTuple):
    target: str
    """A modality, or "all" for every modality except text."""
    sigma: float | None
    """The standard deviation of the noise, or None if `target` is missing."""

    @property
    def name(self) -> str:
        return f"missing-{self.target}" if self.sigma is None else f"noise-{self.target}"

    def get_metric_key(self, metric: str) -> str:
        if self.sigma is None:
            return f"missing/{self.target}/{metric}"
        return f"noise/{self.target}/{metric}_at_{self.sigma}"


def list_targets(auxiliary_modalities: Sequence[str]) -> list[str]:
    return (
        [*auxiliary_modalities, ALL]
        if len(auxiliary_modalities) > 1
        else list(auxiliary_modalities)
    )


def get_scenarios(auxiliary_modalities: Sequence[str]) -> dict[str, RobustnessCase]:
    """Return the three cases of Fig. 4. In MOSI and MOSEI, the missing modality is audio."""
    combined_target = list_targets(auxiliary_modalities)[-1]
    return {
        "clean": RobustnessCase(combined_target, 0.0),
        "noisy": RobustnessCase(combined_target, TABLE_SIGMA),
        "missing": RobustnessCase(auxiliary_modalities[0], None),
    }


def get_weight_key(scenario: str, signal: str) -> str:
    return f"weights/{scenario}/{signal}"


def list_missing_rates(modality_count: int) -> list[float]:
    """Return rates in steps of 0.1, up to the maximum that keeps one modality.

    The list is empty if `modality_count` is 1.
    """
    max_rate = (modality_count - 1) / modality_count
    return [*(rate for rate in ERASURE_RATES if rate < max_rate), max_rate] if max_rate else []
