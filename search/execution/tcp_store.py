"""The Ray Train backend for a multi-node cluster: Ray's torch backend, bound to the interface that Ray uses."""

import os
from typing import Any

import psutil
import ray
from ray.train.backend import Backend
from ray.train.torch import TorchConfig

from stichos.cluster.ray_compat import get_torch_backend_class


class _TcpStoreBackend(get_torch_backend_class()):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        worker_group.execute(_set_gloo_interface)
        super().on_start(worker_group, backend_config)


class TcpStoreConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _TcpStoreBackend


def _set_gloo_interface() -> None:
    """By default gloo resolves the host name, which is a loopback address on Debian and Ubuntu."""
    for interface, addresses in psutil.net_if_addrs().items():
        if ray.util.get_node_ip_address() in (address.address for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
