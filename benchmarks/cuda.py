"""XLA's compiler for an H100, on a machine with no GPU.

JAX's CUDA plugin and nvcc are installed into `build/cuda-VERSION` on first use. `$JBN_CUDA_COMPILER` names another
folder, which must have been installed for this version of jaxlib.
"""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

_PLUGIN = "jax_plugins/xla_cuda13/xla_cuda_plugin.so"

_H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132
  fpus_per_core: 128
  clock_rate_ghz: 1.98
  device_memory_size: 84942979072
  memory_bandwidth: 3352320000000
  l2_cache_size: 52428800
  shared_memory_per_core: 233472
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  registers_per_core_limit: 65536
  registers_per_block_limit: 65536
  threads_per_warp: 32
  threads_per_block_limit: 1024
  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
  driver_version: "13.0.0"
  runtime_version: "13.0.0"
  compile_time_toolkit_version: "13.0.0"
  dnn_version: "9.10.0"
  cub_version: "3.1.2"
}
"""


def compiler_environment() -> dict[str, str]:
    """The variables with which a process must start for `compiled`. The compiler is installed if it is absent."""
    folder = _folder()
    if not folder.exists():
        _install(folder)
    if not (folder / f"jax_cuda13_pjrt-{version('jaxlib')}.dist-info").is_dir():
        raise SystemExit(f"{folder} has no CUDA plugin for jaxlib {version('jaxlib')}. Name a folder to be created.")
    # Autotuning would run kernels.
    flags = f"--xla_gpu_cuda_data_dir={folder / 'nvidia/cu13'} --xla_gpu_autotune_level=0"
    return {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": flags}


def compiled(function: Callable[..., Any], *arguments: Any) -> jax.stages.Compiled:
    """Trace, lower and compile a function for arguments of these shapes on an H100. The result cannot be called."""
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=card()), arguments)
    return jax.jit(function, keep_unused=True).lower(*shapes).compile()


@functools.cache
def card() -> jax.sharding.Sharding:
    """JAX has no public way to describe a GPU that is absent."""
    from jax._src.lib import xla_client

    plugin = xla_client.load_pjrt_plugin_dynamically("cuda", str(_folder() / _PLUGIN))
    topology = xla_client.make_c_api_device_topology(plugin, "", target_config=_H100, topology="1x1x1")
    return jax.sharding.SingleDeviceSharding(*topology._make_compile_only_devices())


def _folder() -> Path:
    default = Path(__file__).parents[1] / "build" / f"cuda-{version('jaxlib')}"
    return Path(os.environ.get("JBN_CUDA_COMPILER") or default).resolve()


def _install(folder: Path) -> None:
    """The folder gets its name last, so that an interrupted install leaves none."""
    print(f"Installing the CUDA compiler into {folder}.", file=sys.stderr)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as parent:
        draft, packages = Path(parent, "draft"), [f"jax-cuda13-pjrt=={version('jaxlib')}", "nvidia-cuda-nvcc>=13,<14"]
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--target", draft, *packages], check=True)
        draft.rename(folder)
