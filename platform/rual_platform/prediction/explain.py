"""An HTML page that visualizes each sample's attention over words, sound, frames and patches."""

import base64
import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from rual_core.data.manifest import ModalityKind
from rual_core.data.samples import Sample
from rual_core.encoders import SAMPLE_RATE
from rual_core.encoders.image import get_image_layout
from rual_core.files import get_home, write_atomically
from rual_core.hashing import hash_values
from rual_core.prediction.predictor import PredictionRow, Predictor

MAX_ROWS = 100


def write_explanation(
    predictor: Predictor, samples: Sequence[Sample], predictions: Sequence[PredictionRow]
) -> Path:
    rows = [
        (
            prediction,
            {
                name: _build_panel(predictor.data.modality_specs[name].kind, *weights_and_content)
                for name, weights_and_content in predictor.attention(
                    _add_transcript(sample, prediction)
                ).items()
            },
        )
        for sample, prediction in zip(samples, predictions, strict=False)
    ]
    environment = Environment(
        loader=PackageLoader("rual_platform.prediction"), autoescape=True, undefined=StrictUndefined
    )
    template = environment.get_template("explain.html.jinja")
    html = template.render(rows=rows, total=len(predictions), data=predictor.data)
    with write_atomically(
        path := get_home() / "reports" / f"attention-{hash_values(html)}.html"
    ) as temp_path:
        temp_path.write_text(html, encoding="utf-8")
    return path


def _add_transcript(sample: Sample, prediction: PredictionRow) -> Sample:
    return replace(sample, text=prediction.get("transcript") or sample.text)


def _build_panel(kind: ModalityKind, weights: np.ndarray, content: Any) -> dict[str, Any]:
    if kind == "image":
        summary_token_count, grid_size = get_image_layout(len(weights))
        pixels = (content - content.min()) / (np.ptp(content) or 1)
        return {
            "type": "patches",
            "steps": _label_steps(weights[summary_token_count:], None),
            "grid_size": grid_size,
            "summary_weight": float(weights[:summary_token_count].sum()),
            "jpeg_base64": _encode_jpeg((255 * pixels.transpose(1, 2, 0)).astype(np.uint8)),
        }
    if kind == "video":
        thumbnails = [_encode_jpeg(frame) for frame in content]
        return {"type": "video", "steps": _label_steps(weights, None), "thumbnails": thumbnails}
    if kind == "audio":
        times = np.linspace(0, len(content) / SAMPLE_RATE, len(weights), endpoint=False)
        peaks = np.array([abs(part).max(initial=0) for part in np.array_split(content, len(times))])
        return {
            "type": "sound",
            "steps": _label_steps(weights, [f"{time:.1f} s" for time in times]),
            "peaks": (peaks / (peaks.max() or 1)).tolist(),
        }
    return {"type": "words" if content else "frames", "steps": _label_steps(weights, content)}


def _encode_jpeg(pixels: np.ndarray) -> str:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
    return base64.b64encode(file.getvalue()).decode()


def _label_steps(weights: np.ndarray, words: list[str] | None) -> list[tuple[object, float, float]]:
    """Return each step's label, its weight, and its weight relative to the maximum."""
    relative_weights = weights / (weights.max() or 1)
    labels = words or range(1, len(weights) + 1)
    return list(zip(labels, weights.tolist(), relative_weights.tolist(), strict=True))
