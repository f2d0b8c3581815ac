"""Stage 5: memory and time that are spent for nothing, without growth."""

from caulk.diagnosis.waste import governed, gpu, late_setting, redundant, spike, unreleased, wasted_cleanup

# Each module has `examine`, which takes a RunData.
CHECKS = (redundant, unreleased, spike, wasted_cleanup, governed, late_setting, gpu)
