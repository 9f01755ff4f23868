"""The built-in generated dataset.

Text, audio and vision each encode the label with independent noise, so all are informative.
In audio and vision only a few marked steps carry the signal, so attention has a target.
"""

from collections.abc import Iterator

import numpy as np

from rual_core.data.manifest import TEXT, Source
from rual_core.data.samples import DatasetContent, Sample

DEMO = "demo"
SIZES = {"train": 640, "valid": 160, "test": 320}
WIDTHS = {"audio": 12, "vision": 8}
CORRUPTION_RATE = 0.12
MODALITY_NOISE_STD = 0.9

SUBJECTS = ("the film", "the plot", "the acting", "this show", "the ending", "the music")
OPENERS = ("i think", "honestly", "to me", "all in all", "we felt that", "people say")
FILLERS = ("there", "again", "on screen", "last night", "this time", "in parts")
WORDS_BY_SCORE = (
    ("terrible", "horrible", "awful"),
    ("bad", "boring", "stupid"),
    ("weak", "slow", "dull"),
    ("average", "ordinary", "typical"),
    ("fine", "decent", "nice"),
    ("good", "enjoyable", "lovely"),
    ("wonderful", "brilliant", "amazing"),
)


def generate_demo() -> DatasetContent:
    return DatasetContent(
        Source(layout=DEMO, origin="generated"), _generate_samples(np.random.default_rng(0))
    )


def _generate_samples(rng: np.random.Generator) -> Iterator[Sample]:
    directions = {name: rng.choice([-1.0, 1.0], width) for name, width in WIDTHS.items()}
    for split, size in SIZES.items():
        for index in range(size):
            label = round(rng.uniform(-3, 3) * 5) / 5
            noisy_scores = {
                name: label + rng.normal(0, MODALITY_NOISE_STD) for name in (TEXT, *WIDTHS)
            }
            corrupted = [name for name in noisy_scores if rng.random() < CORRUPTION_RATE]
            yield Sample(
                id=f"{split}-{index}",
                split=split,
                text=_generate_sentence(rng, None if TEXT in corrupted else noisy_scores[TEXT]),
                label=label,
                features={
                    name: _generate_frames(
                        rng, direction, None if name in corrupted else noisy_scores[name]
                    )
                    for name, direction in directions.items()
                },
                corrupted=corrupted,
            )


def _generate_sentence(rng: np.random.Generator, score: float | None) -> str:
    words = FILLERS if score is None else WORDS_BY_SCORE[int(np.clip(round(score), -3, 3)) + 3]
    suffix_words = rng.choice(FILLERS, rng.integers(3), replace=False)
    return " ".join(
        [rng.choice(OPENERS), rng.choice(SUBJECTS), "was", rng.choice(words), *suffix_words]
    )


def _generate_frames(
    rng: np.random.Generator, direction: np.ndarray, score: float | None
) -> np.ndarray:
    frames = rng.normal(size=(rng.integers(6, 21), len(direction)))
    if score is not None:
        marked_steps = rng.choice(len(frames), 3, replace=False)
        frames[marked_steps, 0] += 4
        frames[marked_steps, 1:] += score * direction[1:]
    return frames
