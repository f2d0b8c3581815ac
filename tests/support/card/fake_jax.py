"""Makes JAX's arrays pass for arrays on cuda:0, in a script under test, since JAX cannot run on the stand-in.

The arrays, the probe, the census and nvidia-ml-py are real. The statistics follow the source of XLA's allocators.
"""

import ctypes
import types

import jax
from jax._src import xla_bridge
from jaxlib.xla_client import generate_pjrt_gpu_plugin_options

from caulk.native import _core

CARD_BYTES = 8_000_000_000
ROUNDING = 256


class Device:
    local_hardware_id = 0

    def __init__(self, whole_blocks):
        options, self.driver = generate_pjrt_gpu_plugin_options(), ctypes.CDLL("libcuda.so.1")
        self.allocator, self.preallocates = options.get("allocator", "default"), options.get("preallocate", True)
        self.limit = int(CARD_BYTES * options.get("memory_fraction", 0.75))
        self.client, self.whole_blocks, self.peak = jax.devices()[0].client, whole_blocks, 0
        self.card = ctypes.c_int()
        self.driver.cuInit(0)
        self.driver.cuDeviceGet(ctypes.byref(self.card), 0)

    def block_size(self, array):
        return int(-(-array.nbytes // ROUNDING) * ROUNDING * self.whole_blocks)

    def memory_stats(self):
        in_use = sum(map(self.block_size, self.client.live_arrays()))
        self.peak = max(self.peak, in_use)
        keeps_a_pool = self.allocator not in ("platform", "vmm")
        taken = in_use if not keeps_a_pool else self.limit if self.preallocates else 1 << self.peak.bit_length()
        self.driver.card_set_use(self.card, ctypes.c_size_t(taken))
        if not keeps_a_pool:
            return None
        figures = {"num_allocs": 1, "bytes_in_use": in_use, "peak_bytes_in_use": self.peak, "bytes_limit": self.limit}
        return figures if self.allocator == "cuda_async" else figures | {"pool_bytes": taken}


def start(whole_blocks=1.0):
    """Reads the settings as JAX's GPU plugin would, and adds a backend for the probe to find.

    Each array gets a block of `whole_blocks` times its size, as where XLA hands out free blocks that it will not split.
    """
    device = Device(whole_blocks)

    class Backends(dict):
        def get(self, name, default=None):
            return types.SimpleNamespace(local_devices=lambda: [device]) if name == "cuda" else super().get(name)

    xla_bridge._backends = Backends(xla_bridge._backends)
    _core.tables["jax"]["platform"] = lambda array: "cuda"
