"""Tokenization of texts for their encoder."""

import numpy as np

from rual_core.encoders.pretrained import load_pretrained
from rual_core.errors import UserError
from rual_core.packed import ABSENT_STEPS, ABSENT_TOKEN
from rual_core.sections import TextConfig


class Tokenizer:
    def __init__(self, config: TextConfig, lower_case: bool = False) -> None:
        self.tokenizer = tokenizer = load_pretrained(
            "AutoTokenizer", config.encoder, config.revision
        )
        self.lower_case = lower_case
        self.unknown_token_id = int(tokenizer.unk_token_id or 0)
        encoder_config = load_pretrained("AutoConfig", config.encoder, config.revision)
        token_limit = min(
            tokenizer.model_max_length, getattr(encoder_config, "max_position_embeddings", np.inf)
        )
        self.max_tokens = int(token_limit if config.max_tokens == "auto" else config.max_tokens)
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise UserError(f"The encoder {config.encoder!r} has no vocabulary file.")
        if self.max_tokens > token_limit:
            raise UserError(
                f"text.max_tokens is {config.max_tokens}, but the limit of {config.encoder} "
                f"is {token_limit}."
            )

    def __call__(self, texts: list[str]) -> list[np.ndarray]:
        """Return each text's ids, truncated to `max_tokens`. A blank text is an absent modality."""
        encoded = self._encode(texts, truncation=True, max_length=self.max_tokens)
        return [
            np.array(token_ids if text.strip() else [ABSENT_TOKEN] * ABSENT_STEPS, np.int64)
            for text, token_ids in zip(texts, encoded, strict=True)
        ]

    def count_truncated(self, texts: list[str], lengths: np.ndarray) -> np.ndarray:
        """Return (texts,) counts of truncated tokens. `lengths` are those after truncation."""
        counts = np.zeros(len(texts), np.int64)
        if len(indices := np.flatnonzero(lengths == self.max_tokens)):
            encoded = self._encode([texts[index] for index in indices])
            counts[indices] = [len(token_ids) - self.max_tokens for token_ids in encoded]
        return counts

    def _encode(self, texts: list[str], **options: object) -> list[list[int]]:
        texts = [text.lower() for text in texts] if self.lower_case else texts
        encoded: list[list[int]] = self.tokenizer(texts, **options)["input_ids"]
        return encoded

    def decode_tokens(self, text: str) -> list[str]:
        """Return the decoded string of each token of `text`."""
        return [self.tokenizer.decode([token_id]) for token_id in self([text])[0]]
