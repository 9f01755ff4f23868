"""Face crops, from scikit-image's LBP cascade for frontal faces."""

from functools import cache
from typing import Any

import numpy as np
from PIL import Image

DETECTION_SIDES = 64, 128
"""The short sides at which a frame is scanned. The first finds a close-up much sooner."""
MARGIN = 1.3
Box = tuple[float, float, float, float]


def crop_faces(frames: list[Image.Image]) -> list[Image.Image]:
    """Crop each frame to its largest face, else to the nearest frame's. Without any, keep all."""
    boxes = {index: box for index, frame in enumerate(frames) if (box := detect_face(frame))}
    if not boxes:
        return frames
    nearest = (min(boxes, key=lambda other: abs(other - index)) for index in range(len(frames)))
    return [frame.crop(boxes[index]) for frame, index in zip(frames, nearest, strict=True)]


def detect_face(frame: Image.Image) -> Box | None:
    return next(filter(None, (_scan_frame(frame, side) for side in DETECTION_SIDES)), None)


def _scan_frame(frame: Image.Image, side: int) -> Box | None:
    scale = min(1, side / min(frame.size))
    size = max(1, round(frame.width * scale)), max(1, round(frame.height * scale))
    if min(size) < 24:  # the cascade's window
        return None
    faces = _load_cascade().detect_multi_scale(
        np.asarray(frame.convert("L").resize(size, Image.Resampling.BILINEAR)),
        scale_factor=1.2,
        step_ratio=1,
        min_size=(24, 24),
        max_size=(min(size), min(size)),
        min_neighbor_number=3,
    )
    if not faces:
        return None
    face = max(faces, key=lambda face: (face["width"], face["r"], face["c"]))
    x, y = (face["c"] + face["width"] / 2) / scale, (face["r"] + face["height"] / 2) / scale
    radius = MARGIN * face["width"] / 2 / scale
    return x - radius, y - radius, x + radius, y + radius


@cache
def _load_cascade() -> Any:
    from skimage import data, feature

    return feature.Cascade(data.lbp_frontal_face_cascade_filename())
