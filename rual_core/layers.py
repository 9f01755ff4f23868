"""Dropout and a wide projection, optimized for CPUs."""

import torch
from torch import Tensor, nn
from torch.nn import functional

ROW_MULTIPLE = 32


class Dropout(nn.Dropout):
    """Dropout that takes four draws from 64 random bits, where torch takes one."""

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not self.p or values.device.type != "cpu":
            return super().forward(values)
        size = values.numel()
        bits = torch.empty((size + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[:size].view(values.shape).float()
        return values * draws.ge_(round(self.p * 2**16) - 2**15).div_(1 - self.p).to(values.dtype)


class Projection(nn.Linear):
    """A linear layer on (steps, width) that computes in the input's dtype and returns fp32."""

    def forward(self, steps: Tensor) -> Tensor:
        if steps.dtype != torch.bfloat16:
            return super().forward(steps)
        step_count = len(steps)
        if steps.device.type == "cpu" and step_count % ROW_MULTIPLE:
            # oneDNN compiles and caches a kernel per shape, at the cost of five matrix products.
            steps = functional.pad(steps, (0, 0, 0, -step_count % ROW_MULTIPLE))
        projected = functional.linear(steps, self.weight.bfloat16(), self.bias.bfloat16())
        return projected[:step_count].float()


def use_fast_dropout(model: nn.Module) -> None:
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Dropout:
                setattr(parent, name, Dropout(child.p).train(child.training))
