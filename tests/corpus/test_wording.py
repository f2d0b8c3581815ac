"""A verdict can be read without the manual."""

import json
import re

import pytest
from paths import CORPUS_RECORDS
from stored_runs import caulk_in_process, unpack
from wording import retired_words

from caulk.diagnosis.verdict import Ledger
from caulk.report import breakdown, markdown, terminal
from caulk.workflows.runs.merge import diagnose_run

INSIDE_CAULK_RL = re.compile(r"\._(store|cells|items|shelf)\b")


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Runs `caulk report` on the first stored run that matches a pattern, and gives its output on one line."""
    monkeypatch.chdir(tmp_path)

    def run(pattern, *options):
        archive = min(CORPUS_RECORDS.glob(f"{pattern}*.tar.xz"))
        if not (folder := tmp_path / archive.name).exists():
            unpack(archive, folder)
        return " ".join(caulk_in_process("report", folder.name, *options).stdout.split())

    return run


def without_the_program(text, verdict):
    """The text, less the program's own lines and names, which may have any word."""
    for finding in verdict.findings:
        for site in filter(None, (finding.site, finding.stored_at)):
            text = text.replace(site.source, "") if site.source else text
    return text


@pytest.mark.integration
@pytest.mark.parametrize("group", sorted(CORPUS_RECORDS.iterdir()), ids=lambda group: group.name)
def test_no_stored_run_is_told_in_private_words(group, tmp_path):
    for archive in sorted(group.glob("*.tar.xz")):
        unpack(archive, folder := tmp_path / archive.name)
        verdict = diagnose_run(folder, frozenset())
        plain, verbose = (terminal.render(verdict, "caulk report RUN", verbose) for verbose in (False, True))
        for text in (plain, verbose, markdown.render(verdict)):
            assert not retired_words(without_the_program(text, verdict)), archive.name
        plain = without_the_program(plain, verdict)
        assert "Fingerprint" not in plain and not INSIDE_CAULK_RL.search(plain), archive.name
        assert not re.search(r"(?<!\w)- ?[\d.]+ k?B", plain), archive.name
        assert all(finding.fingerprint in verbose for finding in verdict.findings), archive.name


def test_verbose_has_what_is_needed_to_accept_a_finding(report, tmp_path):
    run = "findings/each_kind_of_root_and_edge"
    plain, verbose = report(run), report(run, "--verbose")
    assert "3 smaller findings, which --verbose shows" in plain and "Fingerprint" not in plain
    fingerprints = re.findall(r"Fingerprint (\w+)", verbose)
    assert len(fingerprints) == 7 and '[tool.caulk]: ignore = ["..."]' in verbose
    (tmp_path / "pyproject.toml").write_text(f"[tool.caulk]\nignore = {json.dumps(fingerprints)}")
    assert "LEAK" in plain and "LEAK" not in report(run)


def test_frames_are_said_to_be_stacked_twice_only_if_they_are(report):
    twice = "Frames are stacked twice: each row of observations has 4 stacks of 4 frames"
    assert twice in report("cases/history_replay_pong-f2")
    once = report("stored_at/assignment_that_never_replaced_the_buffer")
    assert "Frames are stored more than once" in once and "twice" not in once


def test_a_path_stops_at_the_users_compact_buffer_except_in_the_json(report):
    run = "rl_parts/compact_buffers_fill_and_their_end_is_known_early-1a"
    assert "together with deque, array. Where replay at train.py:12" in report(run)
    assert json.loads(report(run, "--json"))["findings"][0]["holder"] == "replay._store.blocks.resident_blocks[*].data"


def test_a_path_goes_on_into_the_private_fields_of_the_users_own_classes(report):
    assert "._rows" in report("advice/graphs_that_the_user_gives_a_lib")


@pytest.mark.parametrize(
    ("parts", "told"),
    [
        ({"other live memory": 212_000, "allocator slack": -138_000}, "changed by less than 1 MB."),
        ({"other live memory": 40_000, "allocator slack": -2_040_000}, "shrank by 2 MB."),
        ({"other processes": 80e6, "allocator slack": -300_000}, "grew by 80 MB, nearly all of it in other processes."),
        (
            {"other processes": 30e6, "allocator slack": 20e6, "set-up": -10e6},
            "grew by 40 MB: 30 MB in other processes and 20 MB in freed memory that malloc keeps, while the rest "
            "shrank by 10 MB.",
        ),
    ],
)
def test_growth_is_told_without_small_change(parts, told):
    ledger = Ledger(sum(parts.values()), 0, tuple(parts.items()))
    assert breakdown.sentence(ledger, "memory", "host", (), ()) == f"After warm-up, memory {told}"
