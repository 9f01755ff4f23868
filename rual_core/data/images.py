"""Image decoding to RGB, with EXIF orientation and transparency applied."""

import io

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

# Pillow reads EPS by running Ghostscript on the file, so formats are allowlisted.
FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF")


def decode_image(data: bytes) -> Image.Image:
    """Decode `data` to RGB. Raise OSError if it is corrupt or not a supported image."""
    try:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(data), formats=FORMATS))
    except UnidentifiedImageError:
        raise OSError(f"it is not in a supported image format: {', '.join(FORMATS)}") from None
    except (Image.DecompressionBombError, SyntaxError, ValueError) as error:
        raise OSError(error) from None
    if image.mode.startswith("I;16"):  # converting would clip it to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image.convert("RGB")
