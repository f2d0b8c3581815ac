"""The commands that install something for the user's Python."""

import importlib.metadata
import json
import re
import shlex
from urllib.parse import unquote

import caulk
from caulk.workflows.user_python.facts import Facts


def install_command(python: Facts, requirement: str) -> str:
    if python.has("pip"):
        return shlex.join([python.executable, "-m", "pip", "install", requirement])
    return shlex.join(["uv", "pip", "install", "--python", python.executable, requirement])


def install_caulk(python: Facts) -> str:
    """The command that installs this caulk there too, from where it came."""
    return install_command(python, _source_for(python))


def _source_for(python: Facts) -> str:
    try:
        origin = json.loads(importlib.metadata.distribution("caulk").read_text("direct_url.json") or "")
        url: str = origin["url"]
    except (ImportError, ValueError, KeyError):  # an installer notes no origin for what comes from an index
        return f"caulk=={caulk.__version__}"
    if repository := origin.get("vcs_info"):
        return f"{repository['vcs']}+{url}@{repository['commit_id']}"
    tag = "cp" + python.release.replace(".", "")
    url = re.sub(r"-cp3\d+-cp3\d+(-[^/]*\.whl)$", rf"-{tag}-{tag}\1", url)
    return unquote(url.removeprefix("file://")) if url.startswith("file:///") else url
