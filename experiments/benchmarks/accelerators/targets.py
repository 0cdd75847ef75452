"""The accelerators that we compile for, and the environments of the processes that do.

JAX is imported late, since these variables must be set before it is.
"""

import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jax

TARGETS = {"h100": "H100", "v5e": "TPU v5e"}
# Without these, loading libtpu asks the cloud's metadata server which TPU it is on.
NO_TPU_LOOKUP = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
}
NO_DEVICE = NO_TPU_LOOKUP | {"JAX_PLATFORMS": "cpu"}
GOOGLE_PCI_VENDOR = "0x1ae0"
# These are NVIDIA's figures for the H100 SXM, as the text of XLA's GpuTargetConfigProto.
H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  core_count: 132
  fpus_per_core: 128
  clock_rate_ghz: 1.98
  threads_per_warp: 32
  threads_per_block_limit: 1024
  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
  registers_per_block_limit: 65536
  registers_per_core_limit: 65536
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  l2_cache_size: 52428800
  device_memory_size: 84942979072
  memory_bandwidth: 3352320000000
}
"""


def _is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def _cuda_folder() -> Path | None:
    """Finds the folder into which pip has put the assembler `ptxas`."""
    nvidia = importlib.util.find_spec("nvidia")
    for root in (nvidia and nvidia.submodule_search_locations) or []:
        for assembler in sorted(Path(root).glob("*/bin/ptxas")):
            return assembler.parent.parent
    return None


def has_compiler(target: str) -> bool:
    if target == "v5e":
        return _is_installed("libtpu")
    has_plugin = _is_installed("jax_cuda12_plugin") or _is_installed("jax_cuda13_plugin")
    return has_plugin and _cuda_folder() is not None


def compiling_environment(target: str, user: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables of a process that compiles for `target`, and uses no accelerator."""
    environment = {**user, **NO_DEVICE}
    if target == "h100" and (cuda := _cuda_folder()):
        # Autotuning would time kernels on the card.
        flags = f"--xla_gpu_cuda_data_dir={cuda} --xla_gpu_autotune_level=0"
        environment["XLA_FLAGS"] = f"{user.get('XLA_FLAGS', '')} {flags}".strip()
        environment["PATH"] = f"{cuda / 'bin'}{os.pathsep}{user.get('PATH', '')}"
    return environment


def running_environment(platform: str, user: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables of a process that runs on `platform` and on the CPU."""
    platforms = ",".join(dict.fromkeys([platform, "cpu"]))
    lookup = {} if platform == "tpu" else NO_TPU_LOOKUP
    return {**user, **lookup, "JAX_PLATFORMS": platforms}


def attached_platform(root: Path = Path("/")) -> str | None:
    """Finds an accelerator by its device files, since asking JAX would load libtpu."""
    if any(root.glob("dev/nvidia[0-9]*")):
        return "cuda"
    vendors = {path.read_text().strip() for path in root.glob("sys/bus/pci/devices/*/vendor")}
    chips = [*root.glob("dev/accel[0-9]*"), *root.glob("dev/vfio/[0-9]*")]
    return "tpu" if chips and GOOGLE_PCI_VENDOR in vendors else None


def absent_device(target: str) -> "jax.Device":
    """Returns a device that compiles but cannot run. It needs `compiling_environment`."""
    from jax.experimental.topologies import get_topology_desc

    unset = [name for name, value in NO_DEVICE.items() if os.environ.get(name) != value]
    if unset:
        raise RuntimeError(f"{unset[0]} must be {NO_DEVICE[unset[0]]} before JAX is imported")
    if target == "h100":
        return get_topology_desc(platform="cuda", topology="1x1x1", target_config=H100).devices[0]
    return get_topology_desc("v5e:2x2", "tpu").devices[0]
