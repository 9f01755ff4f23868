"""The workloads that `bench.py` times. Arguments: FUNCTION DATASET PROFILE [KEY=VALUE]…"""

import io
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import plain_media
import torch
from measuring import print_duration
from PIL import Image
from plain import ReferenceTrainer
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

from rual_core.config import make_config
from rual_core.data.catalog import open_dataset
from rual_core.data.inputs import Inputs
from rual_core.data.sequences import iterate_batches
from rual_core.evaluation.robustness import evaluate_robustness
from rual_core.training.loop import Trainer

function_name, dataset_name, profile, *overrides = sys.argv[1:]
dataset = open_dataset(dataset_name)
config = make_config(profile, dict(override.split("=") for override in overrides))


def time_rual_epoch():
    trainer = Trainer(Inputs(dataset, config), None)
    print_duration(lambda: next(trainer.run_epochs()))


def time_rual_checkpointed_epoch():
    with TemporaryDirectory() as directory:
        trainer = Trainer(Inputs(dataset, config), Path(directory))
        print_duration(lambda: next(trainer.run_epochs()))


def time_reference_epoch():
    trainer = ReferenceTrainer(Inputs(dataset, config))
    print_duration(lambda: next(trainer.train_epochs()))


def time_rual_grid():
    model = Trainer(inputs := Inputs(dataset, config), None).model
    print_duration(lambda: evaluate_robustness(model, inputs))


def time_reference_grid():
    print_duration(ReferenceTrainer(Inputs(dataset, config)).evaluate_grid)


def time_rual_cache():
    print_duration(lambda: Inputs(dataset, config))


def time_reference_cache():
    @torch.no_grad()
    def encode_dataset():
        bert, resnet = map(AutoModel.from_pretrained, (config.text.encoder, config.image.encoder))
        tokenizer = AutoTokenizer.from_pretrained(config.text.encoder)
        processor, features = AutoImageProcessor.from_pretrained(config.image.encoder), []
        for rows in iterate_batches(np.arange(len(dataset.labels)), 32):
            texts, files = dataset.table.select(["text", "image"]).take(rows).to_pydict().values()
            tokens = tokenizer(
                texts, padding=True, truncation=True, max_length=50, return_tensors="pt"
            )
            images = [Image.open(io.BytesIO(image_bytes)).convert("RGB") for image_bytes in files]
            pixels = processor(images, return_tensors="pt")
            features += [bert(**tokens).last_hidden_state, resnet(**pixels).last_hidden_state]
        torch.save(features, io.BytesIO())

    print_duration(encode_dataset)


def time_reference_media():
    def encode_clips():
        clips = dataset.table["media"].to_pylist()
        plain_media.encode_audio(clips, config.audio)
        if "vision" in config.data.modalities:
            plain_media.encode_frames(clips, config.vision)

    print_duration(encode_clips)


time_rual_media = time_rual_cache
globals()[function_name]()
