"""Which line a holder's memory is put down to."""

from types import SimpleNamespace

from caulk.diagnosis.heap.sites import AllocationSites
from caulk.record.census import OWN, Place

LARGE, STRAY = Place("train.py", 39, "calibrate", 1), Place("train.py", 48, "train", 1)


def test_a_stray_sample_decides_the_growth_but_not_the_size():
    window = SimpleNamespace(moments=[], start=0, change=lambda series: series[-1] - series[0])
    sites = AllocationSites(window, None)
    sites._joined["holder"] = {(OWN, LARGE): [200e6] * 3, (OWN, STRAY): [0, 0, 4e6]}
    assert sites.blame(["holder"], []) == (STRAY, False)
    assert sites.blame(["holder"], [], by_size=True) == (LARGE, False)
