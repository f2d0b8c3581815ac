"""How often the verdict is right on generated runs, whose truth is known. It exits 1 if a target is missed."""

import argparse
import functools
import itertools
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

import verdict_scores as scoring  # noqa: E402
from generated_runs import record_of  # noqa: E402
from scenarios import MB, scenario_of  # noqa: E402
from verdict_scores import GROWING, HEALTHY, INCONCLUSIVE, LEAKING, LENGTHS, SOUND  # noqa: E402

from caulk.diagnosis.diagnose import diagnose  # noqa: E402
from caulk.report import terminal  # noqa: E402

COLUMNS = [
    "Runs",
    f"Leaks of {scoring.LARGE_LEAK // MB} MB or more",
    *("growing", "inconclusive", "healthy", "holder right", "rate within 2x"),
    "Healthy runs",
    *("healthy", "inconclusive", "growing"),
]
SEEDS_LISTED = 12


def share(flags):
    return f"{sum(flags) / len(flags):.1%}" if flags else ""


def row(name, scores):
    leaking, sound = ([score for score in scores if score.truth == truth] for truth in (LEAKING, SOUND))
    return [
        name,
        f"{len(leaking):,}",
        *(share([score.call == call for score in leaking]) for call in (GROWING, INCONCLUSIVE, HEALTHY)),
        share([score.has_holder for score in leaking]),
        share([score.has_rate for score in leaking]),
        f"{len(sound):,}",
        *(share([score.call == call for score in sound]) for call in (HEALTHY, INCONCLUSIVE, GROWING)),
    ]


def print_table(scores, by_length):
    rows = [COLUMNS, ["---", *["--:"] * (len(COLUMNS) - 1)], row(f"All {len(scores):,}", scores)]
    for name in sorted({name for score in scores for name in score.ingredients}):
        rows.append(row(name, [score for score in scores if name in score.ingredients]))
    rows += [row(f"First {len(some):,}, at {times}x the length", some) for times, some in by_length.items()]
    print("\n".join(f"| {' | '.join(cells)} |" for cells in rows))


def print_wrong_seeds(scores):
    wrong = {name: scoring.seeds_with(scores, truth, call) for name, (truth, call, _) in scoring.TARGETS.items()}
    found = [score for score in scores if (score.truth, score.call) == (LEAKING, GROWING)]
    wrong["leaks with a wrong holder"] = [score.seed for score in found if not score.has_holder]
    wrong["leaks with a wrong rate"] = [score.seed for score in found if score.has_holder and not score.has_rate]
    print()
    for name, seeds in wrong.items():
        if seeds:
            print(f"- {name} ({len(seeds)}): {' '.join(map(str, seeds[:SEEDS_LISTED]))}")


def show(seed, times):
    scenario = scenario_of(seed).longer(times)
    record = record_of(scenario)
    print(scenario)
    print(f"{scenario.seconds:.0f} s, {len(record.readings)} readings, {len(record.censuses[1])} censuses")
    print(f"Leaked: {scenario.leaked_bytes / MB:.1f} MB\n")
    print(terminal.render(diagnose(record), "caulk report"))


def measure(seeds, longer):
    with ProcessPoolExecutor(2) as pool:
        scores = list(pool.map(scoring.score, seeds, chunksize=10))
        by_length = {1: scores[:longer]}
        for times in LENGTHS[1:]:
            by_length[times] = list(
                pool.map(functools.partial(scoring.score, times=times), seeds[:longer], chunksize=10)
            )
    print_table(scores, by_length)
    print_wrong_seeds(scores)
    missed = scoring.missed_targets(scores)
    for shorter, times in itertools.pairwise(LENGTHS):
        missed += [
            f"at {times}x, {text}" for text in scoring.worse_with_more_data(by_length[shorter], by_length[times])
        ]
    print("".join(f"\nMissed: {text}" for text in missed) or "\nEvery target is met.")
    return 1 if missed else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="?", type=int, default=5000, help="how many seeds (default: 5000)")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--longer", type=int, help="how many of them also run at 2x and 4x (default: a tenth)")
    parser.add_argument("--show", type=int, metavar="SEED", help="print one scenario and its verdict")
    parser.add_argument("--times", type=int, default=1, help="with --show: run it so many times as long")
    options = parser.parse_args()
    if min(options.runs, options.times) < 1 or min(options.seed, options.show or 0, options.longer or 0) < 0:
        parser.error("runs and --times must be positive, and no number may be negative")
    if options.show is not None:
        return show(options.show, options.times)
    longer = options.runs // 10 if options.longer is None else options.longer
    return measure(range(options.seed, options.seed + options.runs), longer)


if __name__ == "__main__":
    sys.exit(main())
