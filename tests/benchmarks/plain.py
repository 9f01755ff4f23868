"""A reference implementation of RUAL and its training in idiomatic, stock PyTorch.

Batches are padded to their longest sequence and run in bf16 autocast with fused Adam. The data
stays on the device. As in `rual_core`, the teacher reuses the text encoder's output.
"""

from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from rual_core.data.features.cache import pack_rows
from rual_core.evaluation.cases import NOISE_DRAW_COUNT, SIGMAS

WIDTH, HEAD_COUNT = 72, 4


class Pooling(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.project = nn.Sequential(nn.Linear(width, WIDTH), nn.LayerNorm(WIDTH))
        self.queries = nn.Parameter(8 * torch.randn(HEAD_COUNT, WIDTH // HEAD_COUNT))
        self.key, self.value, self.output = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3))

    def forward(self, steps, attention_mask):
        steps = self.project(steps)
        keys, values = (
            layer(steps).unflatten(2, (HEAD_COUNT, -1)) for layer in (self.key, self.value)
        )
        scores = torch.einsum("hd,bthd->bht", self.queries, keys) * keys.shape[3] ** -0.5
        attention = scores.masked_fill(~attention_mask[:, None], -torch.inf).softmax(2)
        entropy = -(attention * (attention + 1e-9).log()).sum(2).mean(1)
        pooled = self.output(torch.einsum("bht,bthd->bhd", attention, values).flatten(1))
        return pooled, entropy / attention_mask.sum(1).clamp(min=2).log()


class ReferenceRual(nn.Module):
    def __init__(self, config, widths, classes):
        super().__init__()
        self.bert = None
        if config.text.finetune:
            from transformers import AutoModel

            self.bert = AutoModel.from_pretrained(config.text.encoder, add_pooling_layer=False)
            widths = [self.bert.config.hidden_size, *widths[1:]]
        self.poolings = nn.ModuleList(map(Pooling, widths))
        layer = nn.TransformerEncoderLayer(WIDTH, HEAD_COUNT, 4 * WIDTH, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
        self.coupling = nn.MultiheadAttention(WIDTH, 1, bias=False, batch_first=True)
        self.alpha = nn.Parameter(torch.zeros(()))
        sizes = [len(widths) * WIDTH, WIDTH, 128, 256, 128]
        self.head = nn.Sequential()
        for pair in zip(sizes, sizes[1:], strict=False):  # noqa: RUF007
            self.head.extend([nn.Linear(*pair), nn.LayerNorm(pair[1]), nn.ReLU(), nn.Dropout(0.1)])
        self.head.append(nn.Linear(128, classes or 1))

    def read(self, batch):
        if self.bert is not None:
            ids, attention_mask = batch[0]
            batch = [
                (self.bert.eval()(ids, attention_mask).last_hidden_state, attention_mask),
                *batch[1:],
            ]
        parts = (
            pooling(*modality_inputs)
            for pooling, modality_inputs in zip(self.poolings, batch, strict=True)
        )
        pooled, u = (torch.stack(tensors, 1) for tensors in zip(*parts, strict=True))
        return pooled, u.mean(1)

    def fuse(self, pooled, u):
        encoded = self.encoder(pooled.flatten(0, 1)[:, None]).view_as(pooled)
        text, auxiliary = encoded[:, :1], encoded[:, 1:]
        attended = self.coupling(text, auxiliary, auxiliary, need_weights=False)[0]
        text = text + (self.alpha.sigmoid() * (1 - u))[:, None, None] * attended
        return self.head(torch.cat([text, auxiliary], 1).flatten(1)).float()


class ReferenceTrainer:
    def __init__(self, inputs):
        self.config, self.device, self.classes = inputs.config, inputs.device, inputs.classes
        self.rows, self.data = inputs.dataset.get_rows, []
        for sequences in inputs.sequences.values():
            steps = pack_rows(sequences, np.arange(len(sequences)), self.device).values
            padded = pad_sequence(steps.split(sequences.lengths.tolist()), True)
            attention_mask = np.arange(padded.shape[1]) < sequences.lengths[:, None]
            self.data.append(
                (padded, torch.from_numpy(attention_mask).to(self.device), sequences.lengths)
            )
        self.labels = torch.from_numpy(inputs.labels).to(self.device)
        widths = list(inputs.widths.values())
        self.model = ReferenceRual(self.config, widths, self.classes).to(self.device)
        self.optimizer = torch.optim.Adam(self.model.parameters(), 5e-5, fused=True)
        bf16 = self.config.train.precision == "bf16"
        self.autocast = torch.autocast(self.device.type, torch.bfloat16, bf16)

    def iterate_batches(self, rows, size):
        device_rows = torch.from_numpy(rows).to(self.device)
        for start in range(0, len(rows), size):
            batch_rows, index = rows[start : start + size], device_rows[start : start + size]
            modalities = [
                (values, attention_mask, lengths[batch_rows].max())
                for values, attention_mask, lengths in self.data
            ]
            yield (
                [
                    (values[index, :length], attention_mask[index, :length])
                    for values, attention_mask, length in modalities
                ],
                self.labels[index],
            )

    def compute_losses(self, scores, labels):
        if self.classes:
            return nn.functional.cross_entropy(scores, labels, reduction="none")
        return (scores[:, 0] - labels).abs()

    def train_epochs(self):
        """Yield the validation loss after each epoch."""
        model, loss = self.model, self.config.loss
        for epoch in range(self.config.train.epochs):
            model.train()
            order = np.random.default_rng([0, epoch + 1]).permutation(self.rows("train"))
            for batch, labels in self.iterate_batches(order, self.config.train.batch_size):
                with self.autocast:
                    pooled, u = model.read(batch)
                    student = model.fuse(pooled, u)
                    with torch.no_grad():
                        teacher = model.fuse(pooled, u)
                difference = (
                    student.softmax(1) - teacher.softmax(1) if self.classes else student - teacher
                )
                confident_mask = u < loss.tau
                supervised = ((1 - u.detach()) * self.compute_losses(student, labels)).mean()
                distilled = (confident_mask * difference.square().sum(1)).sum() / (
                    confident_mask.sum() + 1e-9
                )
                (loss.lambda_sup * supervised + loss.lambda_sd * distilled).backward()
                self.optimizer.step()
                self.optimizer.zero_grad()
            yield self.evaluate_split("valid")

    @torch.no_grad()
    def evaluate_split(self, split, transform_batch=lambda batch: batch):
        model = self.model.eval()
        with self.autocast:
            errors = [
                self.compute_losses(model.fuse(*model.read(transform_batch(batch))), labels)
                for batch, labels in self.iterate_batches(self.rows(split), 128)
            ]
        return torch.cat(errors).mean().item()

    def evaluate_grid(self):
        """Run a full forward pass per case. The clean pass covers every target at σ = 0."""
        auxiliary = range(1, len(self.data))
        scores = [self.evaluate_split("test")]
        for target in {tuple(auxiliary), *((index,) for index in auxiliary)}:
            for sigma in None, *SIGMAS[1:] * NOISE_DRAW_COUNT:
                scores.append(self.evaluate_split("test", partial(corrupt_batch, target, sigma)))
        return scores


def corrupt_batch(target, sigma, batch):
    def corrupt_values(values):
        return values * 0 if sigma is None else values + sigma * torch.randn_like(values)

    return [
        (corrupt_values(values) if index in target else values, attention_mask)
        for index, (values, attention_mask) in enumerate(batch)
    ]
