"""Detection of RUAL modules that were inactive during a run."""

from collections.abc import Mapping

from rual_core.config import Config
from rual_core.data.manifest import Manifest

ACTIVE_PASS_RATE_RANGE = 0.05, 0.95
UNIFORM_U_THRESHOLD = 0.95
MIN_ACTIVE_VALUE = 0.01


def find_inactive_modules(
    config: Config, manifest: Manifest, metrics: Mapping[str, float]
) -> list[str]:
    """Return one message for each module that was enabled but had no effect.

    Messages contain no measured values, so that a report can count runs by identical message.
    """
    findings = []
    model_config, loss_config = config.model, config.loss
    if model_config.pooling == "attention":
        for name in manifest.modality_specs:
            if name in manifest.widths and manifest.mean_lengths[name] == 1:
                findings.append(f"GMHA was inactive on {name}: its sequences have one step.")
            elif metrics[f"train/u_{name}"] > UNIFORM_U_THRESHOLD:
                findings.append(f"GMHA was inactive on {name}: its attention stayed uniform.")
    if model_config.coupling and len(manifest.modality_specs) == 1:
        findings.append("UACCL was absent: there is one modality.")
    elif (
        model_config.coupling and model_config.alpha_res * metrics["train/gamma"] < MIN_ACTIVE_VALUE
    ):
        findings.append("UACCL was inactive: α_res·γ stayed near 0.")
    if model_config.pooling == "mean":
        return [*findings, "UWL and τ were inactive, because u is 0 without GMHA."]
    if (
        loss_config.weighting in ("confidence", "as-printed")
        and metrics["train/u_spread"] < MIN_ACTIVE_VALUE
    ):
        findings.append("UWL was inactive: all samples had nearly the same weight.")
    if loss_config.lambda_sd:
        if metrics["train/usd_pass_rate"] < ACTIVE_PASS_RATE_RANGE[0]:
            findings.append("U-SD was inactive: under 5% of samples passed τ.")
        elif not metrics["train/usd_gap"]:
            findings.append("U-SD was inactive: without dropout, teacher and student agree.")
        elif metrics["train/usd_pass_rate"] > ACTIVE_PASS_RATE_RANGE[1]:
            findings.append("U-SD's threshold was inactive: over 95% of samples passed τ.")
    return findings
