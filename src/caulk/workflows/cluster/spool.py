"""The folder on a node through which one job's workers, supervisor and courier find each other."""

import contextlib
import hashlib
import os
import subprocess
import tempfile
import time
from pathlib import Path

from caulk.workflows import spawn

JOB_VARIABLE = "CAULK_RAY_JOB"  # a random name, then the script's path and the --limit, on a line each
IGNORE_VARIABLE = "CAULK_RAY_IGNORE"
COURIER_VARIABLE = "CAULK_RAY_COURIER"

_PATIENCE = 20.0  # seconds, for the supervisor to start


class Spool:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.address = folder / "address"  # of the supervisor, once it listens
        self.script = folder / "script.py"  # the driver's, which Ray sends as pickled functions with no source
        self.said = folder / "said.txt"  # the supervisor's warnings
        self.visit = folder / "visit"  # touched by the courier while the job goes on
        self.stop = folder / "stop"
        self.ended = folder / "ended"

    @classmethod
    def of_this_worker(cls) -> "Spool":
        """The spool of this worker's job and node. The first to ask starts the supervisor."""
        import ray

        node = ray.get_runtime_context().get_node_id()
        job, _, rest = os.environ[JOB_VARIABLE].partition("\n")
        name = hashlib.sha256(f"{job} {node}".encode()).hexdigest()[:24]
        spool = cls(Path(tempfile.gettempdir(), f"caulk-ray-{name}"))
        with contextlib.suppress(FileExistsError):
            spool.folder.mkdir(mode=0o700)
            spool._start(node, *rest.split("\n"))
        if spool.folder.lstat().st_uid != os.geteuid():
            raise PermissionError(f"{spool.folder} is another user's")
        deadline = spool.folder.stat().st_ctime + _PATIENCE
        while not spool.address.exists():
            if spool.ended.exists() or time.time() > deadline:
                raise RuntimeError(f"caulk's recording process did not start ({spool.last_words()})")
            time.sleep(0.02)
        return spool

    def _start(self, node: str, script: str, limit: str) -> None:
        """Starts the supervisor in a session of its own, and as no child of ours: Ray ends both with the worker."""
        self.visit.touch()
        command = spawn.command("caulk.workflows.cluster.node", str(self.folder), node, str(os.getpid()), script, limit)
        environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        with open(self.said, "ab") as said:
            subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=said,
                stderr=said,
                env=environment,
                cwd="/",
                start_new_session=True,
            )

    def last_words(self) -> str:
        lines = self.said.read_text(errors="replace").strip().splitlines() if self.said.exists() else []
        return lines[-1][:200] if lines else "no message"

    def publish(self, file: Path, content: bytes) -> None:
        """Writes a file whole or not at all."""
        draft = file.with_suffix(f".{os.getpid()}")
        draft.write_bytes(content)
        draft.replace(file)
