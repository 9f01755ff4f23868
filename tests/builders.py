"""Generated encoders, files and datasets for the tests."""

import io
import json
import pickle
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

from rual_core.data import demo
from rual_core.data.catalog import save_dataset
from rual_core.data.manifest import Source
from rual_core.data.samples import DatasetContent, Sample
from rual_core.packed import Packed
from rual_core.registry import get_model_spec

CPU = torch.device("cpu")
SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 48,
}


def save_text_encoder(directory, model_type="bert", **options):
    """Save a randomly initialized encoder whose vocabulary covers the demo dataset."""
    import transformers

    phrases = [*demo.SUBJECTS, *demo.OPENERS, *demo.FILLERS, *np.ravel(demo.WORDS_BY_SCORE), "was"]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(" ".join(phrases).split()))]
    vocabulary = {word: index for index, word in enumerate(words)}
    transformers.BertTokenizer(vocabulary, do_lower_case=False).save_pretrained(directory)
    options = SMALL | {"vocab_size": len(words), "initializer_range": 0.2} | options
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(model_type, **options)
    )
    model.save_pretrained(directory)
    return str(directory)


def save_image_encoder(directory):
    import transformers

    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    transformers.ResNetModel(config).save_pretrained(directory)
    processor = {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 24}}
    (directory / "preprocessor_config.json").write_text(json.dumps(processor))
    return str(directory)


def save_whisper(directory):
    """Save a randomly initialized Whisper that transcribes with the demo dataset's words."""
    import transformers

    save_text_encoder(directory)
    vocabulary_size = len(transformers.AutoTokenizer.from_pretrained(directory))
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    config = transformers.WhisperConfig(
        vocab_size=vocabulary_size,
        d_model=16,
        init_std=0.5,
        pad_token_id=0,
        bos_token_id=2,
        decoder_start_token_id=2,
        eos_token_id=3,
        begin_suppress_tokens=[0, 1, 2, 3, 4],
        **{f"{part}_{key}": sizes[key] for part in ("encoder", "decoder") for key in sizes},
    )
    transformers.WhisperForConditionalGeneration(config).save_pretrained(directory)
    transformers.WhisperFeatureExtractor().save_pretrained(directory)
    return str(directory)


def pack_sequences(sequences):
    return Packed.from_lengths(
        torch.cat(list(sequences)), np.array([len(sequence) for sequence in sequences])
    )


def encode_image(image, image_format="PNG", **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def make_small_samples(sizes=(33, 10, 12)):
    """Return the first `sizes` samples of each split of the demo dataset."""
    limits = dict(zip(demo.SIZES, sizes, strict=True))
    return [
        sample
        for sample in demo.generate_demo().samples
        if int(sample.id.split("-")[1]) < limits[sample.split]
    ]


def store_dataset(name, samples, classes=()):
    content = DatasetContent(Source(layout="test", origin="generated"), samples, classes)
    return save_dataset(name, content, replace=True)


def store_demo_for_model(model, sizes):
    """Store the demo dataset, with label signs as classes if `model` requires classes."""
    samples = make_small_samples(sizes)
    if get_model_spec(model).card.labels != "classes":
        return store_dataset("scores", samples)
    return store_dataset(
        "two-classes",
        [replace(sample, label=sample.label > 0) for sample in samples],
        ["bad", "good"],
    )


def make_minimal_samples(**fields):
    """Return one sample per split."""
    return [Sample(split, split, "the film", 1.0, **fields) for split in demo.SIZES]


def make_mmsa_splits(sizes=(6, 3, 4), steps=8):
    rng, splits = np.random.default_rng(0), {}
    for split, size in zip(demo.SIZES, sizes, strict=True):
        mask = np.arange(steps) < rng.integers(3, steps + 1, size)[:, None]
        word_mask = (
            mask & np.roll(mask, -1, 1) & (np.arange(steps) > 0)
        )  # [CLS] and [SEP] rows are 0
        splits[split] = {
            "raw_text": np.array(["THE FILM WAS GOOD"] * size),
            "id": [f"-{split}Video$_${clip}" for clip in range(size)],
            "text_bert": np.stack([mask, mask, 0 * mask], 1).astype(np.float32),
            "audio": rng.normal(size=(size, steps, 5)) * word_mask[..., None],
            "vision": rng.normal(size=(size, steps, 3)) * word_mask[..., None],
            "regression_labels": rng.uniform(-3, 3, size).astype(np.float32),
        }
    return splits


def write_pickle(path, content, protocol=4):
    path.write_bytes(pickle.dumps(content, protocol))
    return path


def write_mvsa(directory, pairs=30):
    """Write MVSA-Single's layout and QMF's split files. Color and text each encode the class."""
    data_directory, splits_directory = directory / "MVSA_Single" / "data", directory / "splits"
    data_directory.mkdir(parents=True)
    splits_directory.mkdir()
    lines, items = ["ID\ttext,image"], {"train": [], "dev": [], "test": []}
    rng = np.random.default_rng(0)
    for number in range(1, pairs + 1):
        label = ("positive", "neutral", "negative")[number % 3]
        word = ("good", "average", "bad")[number % 3]
        (data_directory / f"{number}.txt").write_bytes(
            f"the film was {word}…\r\n".encode("gb18030")
        )
        pixels = rng.integers(0, 100, (30, 40, 3), np.uint8) + np.uint8(150) * (
            np.arange(3) == number % 3
        )
        Image.fromarray(pixels).save(data_directory / f"{number}.jpg")
        lines.append(f"{number}\t{label},neutral")
        split = {0: "dev", 1: "test"}.get(number % 5, "train")
        items[split].append(json.dumps({"id": str(number), "label": label}))
    (data_directory.parent / "labelResultAll.txt").write_bytes("\r\n".join(lines).encode())
    for split, records in items.items():
        (splits_directory / f"{split}.jsonl").write_text("\n".join(records))
    return data_directory.parent, splits_directory
