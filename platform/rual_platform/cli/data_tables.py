"""A dataset's statistics, for the terminal."""

from collections.abc import Iterator
from typing import Any

from rich.table import Table

from rual_core.data.manifest import SPLITS, Manifest
from rual_platform.cli.terminal import make_table

BAR_WIDTH = 30
LENGTH_UNITS = {"text": "words", "image": "", "audio": "seconds", "video": "seconds"}


def make_dataset_tables(manifest: Manifest, statistics: dict[str, Any]) -> Iterator[Table]:
    max_tokens = statistics["truncated"]["max_tokens"]
    truncated_count = statistics["truncated"]["texts_at_least"]
    facts = {
        "name": manifest.name,
        "source": manifest.provenance,
        "layout": manifest.source.layout,
        "SHA-256": manifest.source.sha256 or "none: it is not one file",
        "fingerprint": manifest.fingerprint,
        "train / valid / test": manifest.sizes,
        "modalities": manifest.modalities,
        "metrics": ", ".join(manifest.metrics),
    }
    if manifest.has_text:
        facts[f"texts over text.max_tokens = {max_tokens}"] = f"at least {truncated_count}"
    if unused_columns := manifest.source.unused_columns:
        facts["unused columns"] = (
            f"{', '.join(unused_columns)}. Numeric ones become a modality with "
            "--features NAME=columns:A,B"
        )
    yield make_table(["", ""], facts.items())
    max_count = max(counts["train"] for counts in statistics["labels"].values())
    yield make_table(
        ["class" if manifest.classes else "rounded score", *SPLITS, ""],
        (
            [label, *counts.values(), "█" * round(BAR_WIDTH * counts["train"] / max_count)]
            for label, counts in statistics["labels"].items()
        ),
    )
    yield make_table(
        ["", "width", "length: min / median / max", "absent", "non-finite, set to 0"],
        (
            [
                name,
                spec.width or LENGTH_UNITS[spec.kind],
                " / ".join(
                    f"{round(length, 1):g}"
                    for length in statistics["lengths"].get(name, {}).values()
                ),
                statistics["empty"][name],
                manifest.replaced.get(name, ""),
            ]
            for name, spec in manifest.modality_specs.items()
        ),
    )
    titles = {
        "texts": "same text",
        "groups": "same video or group",
        "images": "same image",
        "clips": "same clip",
    }
    yield make_table(
        ["samples with the", *statistics["shared"]["groups"]],
        ([titles[key], *counts.values()] for key, counts in statistics["shared"].items()),
    )
