"""JAX loads this as a plug-in. It would pass over CUDA on a machine with no /dev/nvidia0."""

from jax._src import hardware_utils


def initialize() -> None:
    hardware_utils.has_visible_nvidia_gpu = lambda: True
