"""Run by every Python that a `caulk run` starts, of any version from 2.7 on, so its syntax is the oldest.

It takes its own folder off sys.path, starts the probe if this interpreter has a build of it, and then hands over to
the sitecustomize that it hid.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _start_probe():  # type: () -> None
    package = os.path.dirname(os.path.dirname(_HERE))
    if "CAULK_SUPERVISOR" not in os.environ or sys.version_info[0] < 3:
        return
    import _imp

    if not os.path.exists(os.path.join(package, "native", "_core" + _imp.extension_suffixes()[0])):
        return
    # By its path, because this interpreter may be another environment's, with no caulk installed.
    import _frozen_importlib
    import _frozen_importlib_external

    spec = _frozen_importlib_external.spec_from_file_location("caulk", os.path.join(package, "__init__.py"))
    if spec and spec.loader and "caulk" not in sys.modules:
        sys.modules["caulk"] = _frozen_importlib.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["caulk"])
    import caulk.boot

    caulk.boot.start()


def _hand_over():  # type: () -> None
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        sys.modules["sitecustomize"] = ours  # the import that is running us expects an entry
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise


_keep_alive = sys.modules.get("sitecustomize")  # Python 2 empties a module that leaves sys.modules
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
try:
    _start_probe()
except Exception:  # the program must run whatever happens; the report says that this process had no probe
    sys.modules.pop("caulk.native._core", None)
_hand_over()
