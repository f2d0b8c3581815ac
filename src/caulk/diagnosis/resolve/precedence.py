"""Runs the causes, and gives each component to the first of them that asks for it."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from caulk.diagnosis.causes import (
    autograd,
    copy_on_write,
    cycle,
    dropped,
    evicted,
    filling,
    fragmentation,
    gpu_driver,
    gpu_peak,
    handles,
    kernel_cache,
    native,
    outside,
    overflow,
    recompile,
    recycled,
    retained,
    scopes,
    unsampled,
    view,
)
from caulk.diagnosis.growth.component import Component
from caulk.diagnosis.growth.label import Label
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.run import RunData


class Cause(NamedTuple):
    examine: Callable[[RunData], Iterable[Label]]
    in_leak_tests: bool = True  # which judge one process by exact counts, and take nothing on trust


def _each_process(examine: Callable[[ProcessData], Iterable[Label]]) -> Callable[[RunData], Iterator[Label]]:
    return lambda run: (label for data in (*run.all_data, *run.trial_data) for label in examine(data))


CAUSES = (
    # Events say more than sizes do: the memory that goes with them is theirs.
    Cause(recompile.examine),
    Cause(scopes.examine),
    Cause(handles.examine),
    # Graphs and views are a fault even in a bounded buffer.
    Cause(_each_process(autograd.examine)),
    Cause(_each_process(view.examine)),
    # A bound that was read comes before one that is promised, and either before none.
    Cause(_each_process(filling.examine)),
    Cause(evicted.examine, in_leak_tests=False),
    Cause(_each_process(retained.examine)),
    # Garbage that keeps coming is worse than garbage that came once.
    Cause(cycle.examine),
    Cause(dropped.examine, in_leak_tests=False),
    # A known cache comes before C memory in general.
    Cause(kernel_cache.examine, in_leak_tests=False),
    Cause(_each_process(native.examine)),
    Cause(_each_process(unsampled.examine)),
    Cause(_each_process(gpu_peak.examine)),
    Cause(_each_process(fragmentation.examine)),
    # These look beyond one process's censuses.
    Cause(copy_on_write.examine, in_leak_tests=False),
    Cause(outside.examine, in_leak_tests=False),
    Cause(recycled.examine, in_leak_tests=False),
    Cause(overflow.examine, in_leak_tests=False),
    Cause(gpu_driver.examine, in_leak_tests=False),
)


def labels_of(run: RunData) -> list[Label]:
    causes = (cause for cause in CAUSES if cause.in_leak_tests or not run.policy.leak_test)
    return by_precedence(label for cause in causes for label in cause.examine(run))


def by_precedence(labels: Iterable[Label]) -> list[Label]:
    """The labels, each with the components that no earlier one has. One that loses what it is about is dropped."""
    taken: set[Component] = set()
    kept = []
    for label in labels:
        if label.components and label.components[0] in taken and not label.has_own_evidence:
            continue
        won = tuple(component for component in label.components if component not in taken)
        kept.append(label if len(won) == len(label.components) else dataclasses.replace(label, components=won))
        taken.update(won)
    return kept
