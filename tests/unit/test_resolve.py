"""Each component has one label, whatever the causes say and in whichever order they are asked."""

from generated_runs import record_of
from scenarios import scenario_of

from caulk.diagnosis.diagnose import examine
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.policy import DEFAULT
from caulk.diagnosis.resolve.precedence import CAUSES

SEEDS = range(40)


def test_no_component_has_two_labels():
    labelled = 0
    for seed in SEEDS:
        components = [
            one for label in examine(record_of(scenario_of(seed))).resolution.labels for one in label.components
        ]
        assert len(components) == len(set(components)), seed
        labelled += len(components)
    assert labelled > len(SEEDS) / 2


def test_no_holder_or_line_is_in_two_components():
    for seed in SEEDS:
        [data] = RunData(record_of(scenario_of(seed)), DEFAULT).host_data
        members = [member for holder in data.holders for member in holder.members]
        lines = [line for holder in data.holders for line in holder.graph_lines + holder.native_lines]
        parts = [*members, *lines, *(site.line for site in data.unheld)]
        assert len(parts) == len(set(parts)), seed


def test_a_cause_says_the_same_whichever_were_asked_before_it():
    def said(causes, run):
        return {cause: [label.finding for label in cause.examine(run)] for cause in causes}

    for seed in SEEDS:
        record = record_of(scenario_of(seed))
        assert said(CAUSES, RunData(record, DEFAULT)) == said(CAUSES[::-1], RunData(record, DEFAULT)), seed
