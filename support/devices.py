"""The devices that torch can use here."""

from typing import TYPE_CHECKING

from .errors import InputError

if TYPE_CHECKING:
    import torch


def check_device(name: "torch.device | str") -> "torch.device":
    """The device, if it is at hand."""
    import torch

    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"unknown device {name!r}: use cpu, cuda or cuda:N") from None
    if device.type != "cpu":
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        found = torch.accelerator.device_count() if accelerator and accelerator.type == device.type else 0
        if (device.index or 0) >= found:
            raise InputError(f"device {device} is not available (torch finds {found} such GPUs): use device cpu")
    return device
