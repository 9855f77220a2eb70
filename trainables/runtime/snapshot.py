"""The snapshot: one file with the complete training state, from which an interrupted run resumes."""

import json
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from stichos.data_prep.errors import make_damaged_file_error
from stichos.data_prep.storage.paths import Location, write_bytes
from stichos.data_prep.versions import check_format_version
from stichos.migrations import migrate_snapshot
from stichos.trainables.job import Report

FORMAT_VERSION = 2
_METADATA_KEY = "facts"


@dataclass(frozen=True)
class Snapshot:
    tensors: dict[str, Tensor]
    """The weights and the optimizer state."""
    position: dict[str, Any]
    """The trainer's serialized state."""
    report: Report | None
    is_best: bool
    """Whether these weights are the best checkpoint's."""

    def save_file(self, path: Location) -> None:
        report = self.report and asdict(self.report)
        metadata = {"format_version": FORMAT_VERSION, "position": self.position, "report": report}
        # Stored as a tensor, because safetensors reads its metadata header only from a local file.
        metadata_json = json.dumps(metadata | {"is_best": self.is_best}).encode()
        encoded = torch.frombuffer(bytearray(metadata_json), dtype=torch.uint8)
        write_bytes(path, save({key: tensor.cpu() for key, tensor in self.tensors.items()} | {_METADATA_KEY: encoded}))


def load_snapshot(path: Location | None) -> Snapshot | None:
    if path is None or not path.exists():
        return None
    try:
        tensors = load(path.read_bytes())
        metadata = json.loads(tensors.pop(_METADATA_KEY).numpy().tobytes())
        tensors, metadata = migrate_snapshot(tensors, metadata)
    except (SafetensorError, KeyError, ValueError) as error:
        raise make_damaged_file_error(path, error, "Delete it to restart that run from step 0") from error
    check_format_version(path, metadata["format_version"], FORMAT_VERSION)
    report = metadata["report"] and Report(**metadata["report"])
    return Snapshot(tensors, metadata["position"], report, metadata["is_best"])


def seed_dropout(device: torch.device, *entropy: int) -> None:
    """Seed from the run's seed and step, passed as `entropy`, so that a snapshot needs no RNG state."""
    generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
    generator.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))
