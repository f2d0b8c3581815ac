"""Stage 6: memory and time that are spent for nothing, without growth. A check reads the resolution, and only adds."""

from caulk.diagnosis.waste import governed, gpu, late_setting, redundant, spike, unreleased, wasted_cleanup

# Each module has `examine`, which takes a Resolution and yields findings.
CHECKS = (redundant, unreleased, spike, wasted_cleanup, governed, late_setting, gpu)
