import json

import pytest
import torch
import transformers
from builders import CPU, SMALL
from PIL import Image

from rual_core.encoders.image import ImageEncoder, load_image_processor, preprocess_images
from rual_core.sections import ImageConfig

IMAGES = [
    Image.effect_mandelbrot((40, 30), (-2, -1, x_max, 1), 20).convert("RGB") for x_max in (0, 1)
]


def encode_images(directory, grid=0):
    config = ImageConfig(encoder=str(directory), grid=grid)
    encoder = ImageEncoder(config, "fp32", CPU)
    pixels = preprocess_images(load_image_processor(config), IMAGES)
    return torch.from_numpy(pixels), encoder(pixels).values.unflatten(0, (len(IMAGES), -1))


def test_batch_norm_folding_matches_reference_model(image_encoder, tmp_path):
    reference = transformers.AutoModel.from_pretrained(image_encoder)
    reference.train()(3 * torch.randn(4, 3, 24, 24) + 1)  # make the batch norms non-identity
    reference.eval().save_pretrained(tmp_path)
    transformers.AutoImageProcessor.from_pretrained(image_encoder).save_pretrained(tmp_path)
    pixels, actual = encode_images(tmp_path)
    expected = reference(pixels).last_hidden_state.flatten(2).mT
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("model_type", ["vit", "siglip"])
def test_transformer_returns_summary_then_pooled_patches(model_type, tmp_path):
    options = SMALL | {"image_size": 16, "patch_size": 4}
    options = (
        {"vision_config": options, "text_config": SMALL} if model_type == "siglip" else options
    )
    reference = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(model_type, **options)
    )
    reference.eval().save_pretrained(tmp_path)
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    pixels, actual = encode_images(tmp_path, grid=2)
    output = getattr(reference, "vision_model", reference)(pixels)
    summary = output.pooler_output if model_type == "siglip" else output.last_hidden_state[:, 0]
    top_right = output.last_hidden_state[:, -16:][:, [2, 3, 6, 7]].mean(1)
    assert actual.shape[1] == 5
    torch.testing.assert_close((actual[:, 0], actual[:, 2]), (summary, top_right))
