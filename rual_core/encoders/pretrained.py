"""Loading of Hugging Face models, by hub name or local directory."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from huggingface_hub import constants, hf_hub_download
from huggingface_hub.utils import disable_progress_bars

from rual_core.errors import UserError
from rual_core.hashing import compute_sha256, hash_values

if TYPE_CHECKING:
    from torch import nn

# The hub's HTTP client passes this timeout to epoll, which overflows above 24 days.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 60 * 60)


@contextmanager
def _translate_load_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub, safetensors and transformers each raise their own types
        reason = " ".join(str(error).split())[:400]
        raise UserError(
            f"Cannot load the encoder {name!r}: {reason}\n"
            "Pass a Hugging Face model name, or a directory written by save_pretrained."
        ) from None


def pin_revision(name: str, revision: str) -> tuple[str, str]:
    """Return a name and an immutable revision: a commit hash, or a directory's checksum."""
    directory = Path(name).expanduser()
    if directory.is_dir():
        files = sorted(path for path in directory.iterdir() if path.is_file())
        return str(directory.resolve()), hash_values(
            [(path.name, compute_sha256(path)) for path in files]
        )
    with _translate_load_errors(name), disable_progress_bars():
        return name, Path(hf_hub_download(name, "config.json", revision=revision)).parent.name


def read_token_limit(name: str, revision: str) -> int | None:
    """Return a pinned text encoder's maximum sequence length, without importing transformers."""
    with _translate_load_errors(name), disable_progress_bars():
        is_local = Path(name).is_dir()
        local_path = Path(name, "config.json")
        path = (
            local_path
            if is_local
            else Path(hf_hub_download(name, local_path.name, revision=revision))
        )
        config = json.loads(path.read_bytes())
    if not (position_count := config.get("max_position_embeddings", config.get("n_positions"))):
        return None
    # RoBERTa-family position ids start at the padding id plus 1.
    has_offset = any(
        family in config.get("model_type", "") for family in ("roberta", "camem", "mpnet")
    )
    return int(position_count - has_offset * (config.get("pad_token_id", 1) + 1))


def load_pretrained(auto_class: str, name: str, revision: str, **options: Any) -> Any:
    """Call `transformers.<auto_class>.from_pretrained` with remote code disabled."""
    import transformers  # takes seconds, and training on cached features never needs it

    # Otherwise a model without safetensors goes to the hub's converter, which opens a pull request.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with _translate_load_errors(name):
        loader = getattr(transformers, auto_class)
        return loader.from_pretrained(name, revision=revision, trust_remote_code=False, **options)


def load_model(name: str, revision: str, auto_class: str = "AutoModel") -> Any:
    """Load the fp32 model. Missing weights, which transformers would randomize, are an error."""
    # transformers would download and run compiled kernels, by default or as the config requests.
    no_kernels = {"use_kernels": False, "attn_implementation": None, "experts_implementation": None}
    model, loading_info = load_pretrained(
        auto_class, name, revision, dtype="float32", output_loading_info=True, **no_kernels
    )
    # Many checkpoints have no pooler, or no vector for wav2vec 2.0's masking. Neither is used.
    if missing_keys := sorted(
        key
        for key in loading_info["missing_keys"]
        if not key.startswith(("pooler.", "masked_spec_embed"))
    ):
        raise UserError(
            f"The encoder {name!r} lacks {len(missing_keys)} of its weights, "
            f"such as {missing_keys[0]}."
        )
    return model


def freeze_model[Module: "nn.Module"](model: Module, precision: str) -> Module:
    """Freeze `model`, casting once the weights that autocast would cast per batch."""
    from torch import nn

    for layer in model.modules():
        if precision == "bf16" and isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d):
            layer.bfloat16()
    return model.requires_grad_(False).eval()
