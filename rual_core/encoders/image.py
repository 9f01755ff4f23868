"""Image backbones, which encode an image as grid or patch vectors."""

import inspect
import math
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor, nn
from torch.nn import functional

from rual_core.devices import autocast
from rual_core.encoders.pretrained import freeze_model, load_model, load_pretrained
from rual_core.errors import UserError
from rual_core.packed import Packed, copy_to_device
from rual_core.sections import ImageConfig, VisionConfig


def load_backbone(config: ImageConfig | VisionConfig) -> Any:
    model = load_model(config.encoder, config.revision)
    if model.config.model_type == "siglip":  # drop the text tower
        return model.vision_model
    if model.main_input_name != "pixel_values":
        raise UserError(f"{config.encoder!r} is not an image backbone.")
    return model


def load_image_processor(config: ImageConfig | VisionConfig) -> Any:
    # By default, transformers resizes differently if torchvision is installed.
    return load_pretrained("AutoImageProcessor", config.encoder, config.revision, backend="pil")


def preprocess_images(processor: Any, images: list[Image]) -> np.ndarray:
    """Return (images, 3, rows, columns) pixel values. This runs on the CPU."""
    processed = processor(images, return_tensors="np", input_data_format="channels_last")
    return np.asarray(processed["pixel_values"])


class ImageEncoder:
    """A frozen backbone."""

    def __init__(
        self, config: ImageConfig | VisionConfig, precision: str, device: torch.device
    ) -> None:
        self.model = load_backbone(config)
        _fold_batch_norms(self.model)
        freeze_model(self.model, precision).to(device, memory_format=torch.channels_last)
        self.precision, self.device = precision, device
        self._grid = config.grid if isinstance(config, ImageConfig) else 0
        self._options = {}
        parameters = inspect.signature(self.model.forward).parameters
        if isinstance(config, VisionConfig) and "interpolate_pos_encoding" in parameters:
            self._options["interpolate_pos_encoding"] = True  # `vision.size` may be any size

    def __call__(self, pixels: np.ndarray) -> Packed:
        values = copy_to_device(pixels, self.device)
        return _encode_pixels(self.model, values, self.precision, self._grid, **self._options)


class TrainableImageEncoder(nn.Module):
    """A backbone to fine-tune. Its batch norms keep their statistics, and it has no dropout."""

    def __init__(self, config: ImageConfig, precision: str) -> None:
        super().__init__()
        self.model = load_backbone(config)
        self.precision, self.grid = precision, config.grid
        sizes = getattr(self.model.config, "hidden_sizes", None) or [self.model.config.hidden_size]
        self.width: int = sizes[-1]

    def train(self, mode: bool = True) -> "TrainableImageEncoder":
        return super().train(False)

    def forward(self, pixels: Packed) -> Packed:
        """A present image is one step of flattened square pixels. An absent one has two steps."""
        is_present, device = pixels.lengths == 1, pixels.values.device
        if not is_present.any():
            return Packed.make_absent(len(is_present), self.width, device)
        indices = copy_to_device((pixels.lengths.cumsum() - 1)[is_present], device)
        side = math.isqrt(pixels.values.shape[1] // 3)
        values = pixels.values[indices].float().view(-1, 3, side, side)
        steps = _encode_pixels(self.model, values, self.precision, self.grid)
        # Stored statistics would go stale as the backbone trains.
        normalized = functional.layer_norm(steps.values.float(), (self.width,))
        return Packed.from_lengths(normalized, is_present * steps.lengths[0]).fill_absent()


def _encode_pixels(model: Any, pixels: Tensor, precision: str, grid: int, **options: Any) -> Packed:
    """An image's steps are the backbone's summary vectors, if it has any, then its cells by row."""
    with autocast(pixels.device, precision):
        output = model(pixels.contiguous(memory_format=torch.channels_last), **options)
    states = output.last_hidden_state
    if states.ndim == 4:  # a convolutional (images, channels, rows, columns)
        states = states.flatten(2).transpose(1, 2)
    if getattr(model, "use_head", False):  # SigLIP has this instead of a [CLS]
        states = torch.cat([output.pooler_output[:, None].to(states.dtype), states], 1)
    states = _pool_to_grid(states, grid)
    return Packed.from_lengths(states.flatten(0, 1), np.full(len(pixels), states.shape[1]))


def get_image_layout(step_count: int) -> tuple[int, int]:
    """Return the number of summary steps, and the side of the square grid that follows them."""
    side = math.isqrt(step_count)
    return step_count - side**2, side


def _pool_to_grid(states: Tensor, grid: int) -> Tensor:
    summary_count, side = get_image_layout(states.shape[1])
    if not 0 < grid < side:
        return states
    summaries, cells = states.split([summary_count, side**2], 1)
    cells = functional.adaptive_avg_pool2d(cells.mT.unflatten(2, (side, side)), grid)
    return torch.cat([summaries, cells.flatten(2).mT], 1)


def _fold_batch_norms(model: nn.Module) -> None:
    """Fold each frozen batch norm into the preceding convolution, as in ResNet-style models."""
    for layer in list(model.modules()):
        conv_and_norm = getattr(layer, "convolution", None), getattr(layer, "normalization", None)
        if type(conv_and_norm[0]) is nn.Conv2d and type(conv_and_norm[1]) is nn.BatchNorm2d:
            layer.convolution = nn.utils.fuse_conv_bn_eval(conv_and_norm[0], conv_and_norm[1])
            layer.normalization = nn.Identity()
        if isinstance(layer, nn.ReLU):
            layer.inplace = True
