"""Feature-level corruptions, resampled for each training batch."""

import torch
from torch import Tensor

from rual_core.packed import Packed


def inject_corruption(
    steps: Packed, rate: float, absence: float, shifts: Tensor | None
) -> tuple[Packed, Tensor]:
    """Return the augmented steps and the (samples,) mask of corrupted samples.

    Of the fraction `rate`, a quarter get noise and a quarter get step erasure. The rest are
    attenuated and shifted: by one of the (examples, 2, width) `shifts`, which hold the offsets of
    the first step and of the other steps, or in a random direction if `shifts` is None.
    """
    values, sample_count, segment_ids = steps.values.float(), len(steps.counts), steps.segment_ids
    uniform, strength = torch.rand(2, sample_count, 1, device=values.device)
    strength = 0.2 + 0.7 * strength
    has_noise, has_erasure, has_drift = (
        (low * rate <= uniform) & (uniform < high * rate)
        for low, high in ((0, 0.25), (0.25, 0.5), (0.5, 1))
    )
    is_absent = uniform >= 1 - absence
    squares = steps.with_values(values.detach().square().mean(1, keepdim=True))
    rms = squares.mean().sqrt()
    is_absent |= rms == 0  # the modality is absent in the data
    if shifts is None:
        shift = (rms / 2 * torch.randn(sample_count, values.shape[1], device=values.device))[
            segment_ids
        ]
    else:
        shift_indices = torch.randint(len(shifts), (sample_count,), device=values.device)
        shift = shifts[shift_indices[segment_ids], steps.get_positions().clamp(max=1)]
    values = (
        values * (1 - has_drift * strength / 2)[segment_ids]
        + shift * (has_drift * (0.5 + strength))[segment_ids]
    )
    values = values + torch.randn_like(values) * (has_noise * 1.5 * strength * rms)[segment_ids]
    keep_mask = torch.rand_like(squares.values) >= (has_erasure * strength + is_absent)[segment_ids]
    corrupted_mask = (uniform < rate) | is_absent
    return steps.with_values((values * keep_mask).to(steps.values.dtype)), corrupted_mask[:, 0]
