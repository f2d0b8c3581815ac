"""Stands in for a GPU, in a script under test. The probe, the census, the tensors and nvidia-ml-py are real.

A bfloat16 tensor, or any JAX array, passes for one on cuda:0. The tensors are never written, so the host is not
charged for them. The allocators' books have the layout that torch's and JAX's documentation give.
"""

import ctypes
import os
import sys
import time
import types

from caulk.native import _core
from caulk.probe import torch_layout

CONTEXT, TOTAL = 300_000_000, 8_000_000_000


def report_to_driver(size, pid=None):
    with open("gpu.next", "w") as state:
        state.write(f"{pid or os.getpid()} {size}")
    os.replace("gpu.next", "gpu.state")


class Torch:
    def __init__(self, pid=None):
        import torch

        self.torch, self.pid, self.blocks, self.trace = torch, pid, {}, []
        self.pool = self.peak = self.in_use = self.stranded = 0
        self.switches = []
        # The census reads the device from the two bytes of the dtype, in which bfloat16 is number 15.
        core, layout = torch._C, torch_layout.measure(torch)
        layout |= {"device_type": layout["dtype"], "device_index": layout["dtype"] + 1}
        _core.set_torch_layout(torch_layout.pack(layout, torch, memories=b"h" * 15 + b"c"))
        core._cuda_getDeviceCount, core._cuda_memoryStats = lambda: 1, self.stats
        core._cuda_emptyCache, core._cuda_memorySnapshot = self.release, self.snapshot
        core._cuda_record_memory_history = lambda enabled, *rest: self.switches.append(bool(enabled))
        ctypes.CDLL("libcuda.so.1").cuInit(0)
        torch.cuda.mem_get_info = lambda ordinal: (TOTAL - CONTEXT - self.pool, TOTAL)
        torch.cuda.is_current_stream_capturing = lambda: False
        for call, _ in torch.cuda._queued_calls:
            if call.__module__.startswith("caulk"):
                call()

    def pass_for_started(self):
        """Apart, since optimizers would then ask the device too."""
        self.torch.cuda._initialized = True

    @property
    def history(self):
        return self.switches[-1]

    def empty_cache(self):
        self.torch._C._cuda_emptyCache()

    def empty(self, size):
        frames, frame = [], sys._getframe(1)
        while frame and self.history:
            frames.append({"filename": frame.f_code.co_filename, "line": frame.f_lineno, "name": frame.f_code.co_name})
            frame = frame.f_back
        self.sweep()
        if self.in_use + size > TOTAL - CONTEXT:
            raise self.torch.OutOfMemoryError("CUDA out of memory. Tried to allocate more.")
        tensor = self.torch.empty(size // 2, dtype=self.torch.bfloat16)
        self.blocks[tensor.data_ptr()] = size, frames, tensor.untyped_storage()._weak_ref()
        self.note("alloc", size, frames)
        return tensor

    def note(self, action, size, frames):
        self.in_use += size if action == "alloc" else -size
        self.peak, before = max(self.peak, self.in_use), self.pool
        self.pool = max(self.pool, self.in_use + self.stranded)
        self.trace = [*self.trace[-99:], {"action": action, "size": size, "frames": frames}] * self.history
        if self.pool != before:
            report_to_driver(CONTEXT + self.pool, self.pid)

    def sweep(self):
        for address, (size, _, reference) in list(self.blocks.items()):
            if self.torch.UntypedStorage._expired(reference):
                self.torch.UntypedStorage._free_weak_ref(reference)
                del self.blocks[address]
                self.note("free_completed", size, [])

    def release(self):
        self.sweep()
        self.pool, self.stranded = self.in_use, 0
        time.sleep(0.01)

    def stats(self, ordinal):
        self.sweep()
        figures = {
            "reserved_bytes": (self.pool, max(self.pool, self.peak)),
            "allocated_bytes": (self.in_use, self.peak),
            "allocation": (len(self.blocks), 0),
        }
        return {name: {"all": {"current": now, "peak": peak}} for name, (now, peak) in figures.items()}

    def snapshot(self, pool):
        segments = [
            {"device": 0, "address": address, "blocks": [{"size": size, "state": "active_allocated", "frames": frames}]}
            for address, (size, frames, _) in self.blocks.items()
        ]
        return {"segments": segments, "device_traces": [self.trace]}


def start_jax():
    """Reads the settings as JAX's GPU plugin would, and adds a backend for the probe to find."""
    import jax
    from jax._src import xla_bridge
    from jaxlib.xla_client import generate_pjrt_gpu_plugin_options

    options, peak = generate_pjrt_gpu_plugin_options(), [0]
    limit, client = int(TOTAL * options.get("memory_fraction", 0.75)), jax.devices()[0].client

    def memory_stats():
        in_use = sum(array.nbytes for array in client.live_arrays())
        peak[0] = max(peak[0], in_use)
        pool = limit if options.get("preallocate", True) else 1 << peak[0].bit_length()
        report_to_driver(CONTEXT + pool)
        return {"bytes_in_use": in_use, "peak_bytes_in_use": peak[0], "pool_bytes": pool, "bytes_limit": limit}

    ctypes.CDLL("libcuda.so.1").cuInit(0)
    device = types.SimpleNamespace(local_hardware_id=0, memory_stats=memory_stats)

    class Backends(dict):
        def get(self, name, default=None):
            return types.SimpleNamespace(local_devices=lambda: [device]) if name == "cuda" else super().get(name)

    xla_bridge._backends = Backends(xla_bridge._backends)
    _core.tables["jax"]["platform"] = lambda array: "cuda"
