import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from builders import pack_sequences, save_text_encoder
from safetensors.torch import load_file, save_file
from transformers import AutoModel

from rual_core.encoders.pretrained import freeze_model, load_model, pin_revision
from rual_core.encoders.text import PACKABLE_MODEL_TYPES, TextEncoder
from rual_core.encoders.tokenizer import Tokenizer
from rual_core.errors import UserError
from rual_core.sections import TextConfig

SPECIAL_TOKEN_IDS = dict.fromkeys(
    ["pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 0
)
MODEL_OPTIONS = {"modernbert": SPECIAL_TOKEN_IDS | {"local_attention": 4}}


@pytest.mark.parametrize("model_type", [*sorted(PACKABLE_MODEL_TYPES), "mpnet", "albert"])
def test_outputs_and_gradients_match_unbatched_reference(model_type, tmp_path):
    directory = save_text_encoder(tmp_path, model_type, **MODEL_OPTIONS.get(model_type, {}))
    encoder, reference = (
        TextEncoder(TextConfig(encoder=directory), "fp32"),
        AutoModel.from_pretrained(directory),
    )
    texts = [torch.randint(5, 50, (length,)) for length in (3, 17, 1, 8, 5, 9, 2)]
    actual = encoder(pack_sequences(texts)).values
    expected = torch.cat([reference(text[None]).last_hidden_state[0] for text in texts])
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    direction = torch.randn_like(actual)
    for states in actual, expected:
        (states * direction).sum().backward()
    for name, parameter in encoder.model.named_parameters():
        torch.testing.assert_close(
            parameter.grad, reference.get_parameter(name).grad, atol=2e-3, rtol=1e-3
        )


def test_bf16_freezing_preserves_outputs(text_encoder):
    encoder = TextEncoder(TextConfig(encoder=text_encoder), "bf16")
    tokens = pack_sequences([torch.randint(5, 50, (length,)) for length in (3, 17, 8)])
    expected = encoder(tokens).values
    assert freeze_model(encoder, "bf16")(tokens).values.equal(expected)


def test_hub_kernels_are_disabled(text_encoder):
    assert not TextEncoder(TextConfig(encoder=text_encoder), "fp32").model.use_kernels


def test_linear_layers_receive_no_padding(text_encoder):
    encoder, token_counts = TextEncoder(TextConfig(encoder=text_encoder), "fp32"), set()
    for layer in encoder.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_hook(
                lambda _, inputs, __: token_counts.add(inputs[0][..., 0].numel())
            )
    encoder(pack_sequences([torch.full((length,), 7) for length in (2, 30, 3)]))
    assert token_counts == {35}


def test_tokenizer_truncates_to_max_tokens(text_encoder):
    token_ids = Tokenizer(TextConfig(encoder=text_encoder, max_tokens=6))(["good " * 20, ""])
    assert [len(text_ids) for text_ids in token_ids] == [6, 2]


def test_tokenizer_rejects_max_tokens_above_limit(text_encoder):
    with pytest.raises(UserError, match=r"limit of .* is 512"):
        Tokenizer(TextConfig(encoder=text_encoder, max_tokens=600))(["good"])


@pytest.fixture
def weights_path(text_encoder, tmp_path):
    return Path(shutil.copytree(text_encoder, tmp_path / "copy"), "model.safetensors")


def test_encoder_rejects_missing_weights(weights_path):
    save_file(
        {name: tensor for name, tensor in load_file(weights_path).items() if "layer.1" not in name},
        weights_path,
    )
    with pytest.raises(UserError, match="lacks 16 of its weights"):
        TextEncoder(TextConfig(encoder=str(weights_path.parent)), "fp32")


def test_encoder_rejects_truncated_weights(weights_path):
    weights_path.write_bytes(weights_path.read_bytes()[:5000])
    with pytest.raises(UserError, match="Cannot load the encoder"):
        TextEncoder(TextConfig(encoder=str(weights_path.parent)), "fp32")


def test_config_file_cannot_enable_hub_kernels(weights_path):
    config_path = weights_path.with_name("config.json")
    overrides = {"attn_implementation": "kernels-community/untrusted"}
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | overrides))
    assert load_model(str(weights_path.parent), "main").config._attn_implementation == "sdpa"


def test_tokenizer_rejects_missing_vocabulary(weights_path):
    for path in weights_path.parent.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(UserError, match="encoder"):
        Tokenizer(TextConfig(encoder=str(weights_path.parent)))(["good"])


def test_text_encoder_rejects_image_backbone(image_encoder):
    with pytest.raises(UserError, match="not a text encoder"):
        TextEncoder(TextConfig(encoder=image_encoder), "fp32")


def test_directory_revision_depends_on_content(weights_path):
    before = pin_revision(str(weights_path.parent), "main")
    assert pin_revision(*before) == before
    save_file({name: tensor + 1 for name, tensor in load_file(weights_path).items()}, weights_path)
    assert pin_revision(*before) != before


def test_hub_timeout_beyond_epoll_limit_is_capped():
    script = "from rual_core.encoders.pretrained import *; print(constants.HF_HUB_ETAG_TIMEOUT)"
    environment = os.environ | {"HF_HUB_ETAG_TIMEOUT": "1500000000"}
    seconds = subprocess.check_output([sys.executable, "-c", script], env=environment)
    assert 0 < int(seconds) * 1000 < 2**31
