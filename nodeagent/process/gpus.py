"""Finds the host's GPUs, and the names by which CUDA knows them."""

import logging
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from typing import NamedTuple

log = logging.getLogger(__name__)

_CARD = re.compile(r"GPU (\d+): (.+?) \(UUID: (\S+)\)")
_PART = re.compile(r"\s+(MIG \S+)\s+Device\s+\d+: \(UUID: (\S+)\)")


class _Device(NamedTuple):
    card: str  # Its number.
    model: str
    uuid: str


def find_gpus() -> tuple[list[str], str]:
    """Their names, and their models. An agent that was itself given some keeps to those."""
    devices = list(_devices(_listing()))
    if (given := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        words = (word.strip() for word in given.split(","))
        names = [word for word in words if word.isdigit() or word.startswith(("GPU-", "MIG-"))]
        prefixes = tuple(names)  # CUDA takes the start of a UUID too.
        devices = [d for d in devices if d.card in names or d.uuid.startswith(prefixes)] or devices
    elif len({d.model for d in devices}) == 1 and devices[0].uuid.startswith("GPU-"):
        names = [device.card for device in devices]  # Some programs take nothing but numbers.
    else:  # Among unlike cards, a number's meaning depends on the job's CUDA_DEVICE_ORDER.
        names = [device.uuid for device in devices]
    return names, ", ".join(dict.fromkeys(device.model for device in devices))


def _devices(listing: str) -> Iterator[_Device]:
    """A card that MIG has split counts as its parts."""
    for block in re.split(r"(?m)^(?=GPU )", listing):
        if card := _CARD.match(block):
            number, model, uuid = card.groups()
            parts = [_Device(number, f"{model} {kind}", own) for kind, own in _PART.findall(block)]
            yield from parts or [_Device(number, model, uuid)]


def _listing() -> str:
    if not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", "-L"]
    try:
        return subprocess.run(query, capture_output=True, text=True, timeout=20, check=True).stdout
    except (OSError, subprocess.SubprocessError) as error:
        log.warning("offering no GPUs, since nvidia-smi failed: %s", error)
        return ""
