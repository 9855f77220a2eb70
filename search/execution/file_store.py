"""The Ray Train backend for a loopback cluster, whose workers create their process group through a FileStore.

Ray's torch backend uses a TCPStore, which listens on every interface. Ray Train's controller imports this module, so
it does not import torch.
"""

from typing import Any

from ray.train.backend import Backend, BackendConfig


class _FileStoreBackend(Backend):
    share_cuda_visible_devices = True


class FileStoreConfig(BackendConfig):
    # TorchTrainer sets this attribute, and the workers ignore it.
    backend: str | None = None

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileStoreBackend

    @property
    def train_func_context(self) -> Any:
        """TorchConfig's context, which selects each worker's GPU."""
        from ray.train.torch import TorchConfig

        return TorchConfig().train_func_context
