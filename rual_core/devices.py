"""Device selection and native precision."""

import platform
from contextlib import AbstractContextManager

import torch

DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}


def get_default_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def get_device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())


def get_native_precision(device: torch.device) -> str:
    """Return "bf16" if `device` supports it natively, else "fp32". Emulated bf16 is slower."""
    if device.type == "cuda":
        supports_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        capabilities = torch.cpu.get_capabilities()
        supports_bf16 = any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return "bf16" if supports_bf16 else "fp32"


def autocast(device: torch.device, precision: str) -> AbstractContextManager[object]:
    """Return the autocast context for large matrix products. RUAL's small layers stay in fp32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")
