"""JAX: arrays, compiles and GPU pools. Nothing here starts a backend or waits for a result."""

from __future__ import annotations

import sys

from caulk.native import _core
from caulk.probe import compiles, devices, environment, library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _arrays(array: Any) -> None:
    methods, client = vars(array.ArrayImpl), sys.modules["jaxlib.xla_client"]
    release = tuple(map(int, sys.modules["jaxlib.version"].__version__.split(".")[:2]))
    library.accessors(
        "jax",
        type=array.ArrayImpl,
        is_deleted=_written_in_c(methods["is_deleted"]) or _written_in_c(methods.get("_is_deleted")),
        platform=_written_in_c(methods["platform"]),
        is_ready=_written_in_c(methods["is_ready"]),
        pointer=_written_in_c(methods["unsafe_buffer_pointer"]),
        # Before 0.10 it asks the array's sharding, in Python.
        bytes=_written_in_c(methods["on_device_size_in_bytes"]) if release >= (0, 10) else None,
        aval=_getter(array.ArrayImpl, "aval"),
        shape_name="shape",
        dtype_name="dtype",
        tracebacks_enabled=getattr(client._xla, "tracebacks_enabled", None),
        set_tracebacks_enabled=getattr(client._xla, "set_tracebacks_enabled", None),
        traceback=_written_in_c(methods["traceback"].fget),
        frames=_written_in_c(client.Traceback.raw_frames),
        sharding=_getter(array.ArrayImpl, "_sharding"),
        device=_getter(client.SingleDeviceSharding, "_device"),
        named_sharding=client.NamedSharding,
        devices=_getter(client.NamedSharding, "_internal_device_list"),
        device_count=_written_in_c(vars(client.DeviceList)["__len__"]),
        ordinal=_getter(client.Device, "local_hardware_id"),
    )


def _getter(cls: type, name: str) -> Any:
    return _written_in_c(getattr(vars(cls).get(name), "fget", None))


def _written_in_c(accessor: Any) -> Any:
    """The accessor, or None if it is written in Python.

    JAX copies Python methods onto its C class, and which ones varies by release.
    """
    return None if type(accessor) is type(_written_in_c) else accessor


def _on_duration(event: str, seconds: float, **facts: Any) -> None:
    if event != "/jax/core/compile/backend_compile_duration" or _core.hooks_are_off():
        return
    name = str(facts.get("fun_name", "a function"))
    name = name.partition("(")[2].removesuffix(")") or name  # jit(update)
    try:
        change, argument = _compare_with_last_call(name, _core.locals_of("cache_miss"))
    except library.own_errors():
        change, argument = "", ""
    compiles.tell("jax", name, seconds, change, argument)


def _compare_with_last_call(name: str, call: dict[str, Any]) -> tuple[str, str]:
    """What made jit compile again, and in which argument.

    `call` has the variables of the function that jit runs when its cache has no entry.
    """
    jit = call["jit_info"]
    parameters = jit.fun_signature.parameters.values() if jit.fun_signature else ()
    names = [parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
    arguments, static = dict(call["kwargs"]), set(jit.static_argnames)
    for index, value in enumerate(call["args"]):
        label = names[index] if index < len(names) else f"argument {index + 1}"
        arguments[label] = value
        if index in jit.static_argnums:
            static.add(label)
    array_types = (sys.modules["numpy"].ndarray, sys.modules["jax._src.array"].ArrayImpl)
    if "/jax/_src/" not in jit.fun_sourceinfo:
        return compiles.compare(f"{name} {jit.fun_sourceinfo}", call["fun"], arguments, static, array_types)
    # One of JAX's own operations, outside jit. What is not in its arguments is in its parameters: a body, or a size.
    change, _ = compiles.compare(name, None, arguments, static, array_types)
    return change or (compiles.CLOSURE if name in ("scan", "while", "cond") else compiles.SHAPE), ""


def _bridge(bridge: Any) -> None:
    def on_start() -> None:
        environment.on_start("JAX")
        devices.add_reader("jax", lambda: _read_pools(bridge))

    environment.on_import("JAX")
    if bridge._backends:  # before caulk.monitor()
        return on_start()
    library.after_first_call(bridge, "_init_backend", on_start)


def _read_pools(bridge: Any) -> list[dict[str, Any]]:
    """The figures of each GPU's pool. It asks only the backends that exist, since jax.devices() would start them."""
    backend = bridge._backends.get("cuda")
    pools = []
    for device in backend.local_devices() if backend else ():
        if not (stats := device.memory_stats()):  # the platform and vmm allocators keep none
            pools.append({"ordinal": device.local_hardware_id})
        elif stats.get("num_allocs") or stats.get("pool_bytes"):
            figures = {"in_use": stats["bytes_in_use"], "peak": stats["peak_bytes_in_use"]}
            pools.append(
                {
                    "ordinal": device.local_hardware_id,
                    "pool": stats.get("pool_bytes"),
                    **figures,
                    "limit": stats.get("bytes_limit"),
                }
            )
    return pools


def _on_callback(*arguments: Any) -> None:
    """Takes a census if one is due. While all of the training is one compiled call, no other Python runs."""
    _core.census_if_due()


def _debug_callbacks(debugging: Any) -> None:
    library.after_each_call(debugging.debug_callback_p, "impl", _on_callback)


def _host_callbacks(callback: Any) -> None:
    for name in vars(callback).keys() & {"pure_callback_impl", "io_callback_impl"}:
        library.after_each_call(callback, name, _on_callback)


SIZERS = {"jax._src.array": _arrays}
HOOKS = {
    "jax._src.xla_bridge": _bridge,
    **SIZERS,
    "jax._src.debugging": _debug_callbacks,
    "jax._src.callback": _host_callbacks,
    "jax._src.monitoring": lambda module: module.register_event_duration_secs_listener(_on_duration),
}
