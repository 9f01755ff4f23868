"""Benchmark datasets: real texts and images, with synthetic audio and vision features."""

import csv
import pickle

import numpy as np
from builders import store_dataset
from transformers import AutoTokenizer

from rual_core.data.importers import import_dataset
from rual_core.data.manifest import SPLITS
from rual_core.data.samples import Sample
from rual_core.sections import TextConfig

STEP_COUNT = 50
WIDTHS = {"mosi": {"audio": 5, "vision": 20}, "mosei": {"audio": 74, "vision": 35}}


def import_synthetic_dataset(data_root, corpus, name, directory, sizes=(None, None, None)):
    """Write and import an MMSA pickle of random rows, with Gaussian noise as audio and vision."""
    with (data_root / corpus / "label.csv").open(encoding="utf-8", newline="") as file:
        table = list(csv.DictReader(file))
    rng, tokenizer = np.random.default_rng(0), AutoTokenizer.from_pretrained(TextConfig().encoder)
    splits = {}
    for split, size in zip(SPLITS, sizes, strict=True):
        rows = rng.permutation([row for row in table if row["mode"] == split])[:size]
        texts = [row["text"] for row in rows]
        tokens = tokenizer(texts, padding="max_length", truncation=True, max_length=STEP_COUNT)
        bert = np.stack(
            [tokens[key] for key in ("input_ids", "attention_mask", "token_type_ids")], 1
        )
        splits[split] = {
            "raw_text": np.array(texts),
            "id": [f"{row['video_id']}$_${row['clip_id']}" for row in rows],
            "text_bert": bert,
            "regression_labels": np.array([row["label"] for row in rows], "f4"),
        }
        for modality, width in WIDTHS[corpus].items():
            noise = rng.normal(size=(len(rows), STEP_COUNT, width))
            splits[split][modality] = noise * bert[:, 1, :, None]
    (path := directory / f"{name}.pkl").write_bytes(pickle.dumps(splits))
    import_dataset(path, name, replace=True)
    return path


def store_mvsa_subset(data_root, name, sizes):
    """Store a random subset of MVSA-Single's QMF split."""
    dataset = import_dataset(
        data_root / "mvsa/MVSA_Single", name, data_root / "mvsa/splits/qmf", replace=True
    )
    store_random_rows(dataset, name, sizes)


def store_clip_subset(data_root, name, sizes):
    """Store a random subset of MOSI's raw clips."""
    directory = data_root / "mosi"
    dataset = import_dataset(directory / "label.csv", name, replace=True, media=directory / "clips")
    return store_random_rows(dataset, name, sizes)


def store_random_rows(dataset, name, sizes):
    rng = np.random.default_rng(0)
    rows = [
        rng.permutation(dataset.get_rows(split))[:size]
        for split, size in zip(SPLITS, sizes, strict=True)
    ]
    pairs = dataset.table.take(np.concatenate(rows)).to_pylist()
    return store_dataset(name, [Sample(**pair) for pair in pairs], dataset.manifest.classes)
