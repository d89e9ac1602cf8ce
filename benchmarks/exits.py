"""Run each program of ``exit_cases.py`` many times, and count the runs that end badly."""

import argparse
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor

import exit_cases


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"default: {', '.join(exit_cases.CASES)}")
    parser.add_argument("--runs", type=int, default=100, help="of each case (default: 100)")
    parser.add_argument("--jobs", type=int, default=1, help="processes at a time (default: 1)")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(exit_cases.CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    if min(options.runs, options.jobs) < 1:
        parser.error("--runs and --jobs must be at least 1")

    print(f"{'case':32}{'runs':>6}{'bad':>6}{'median exit':>14}{'slowest':>10}")
    bad_runs = 0
    with ThreadPoolExecutor(options.jobs) as executor:
        for name in options.cases or exit_cases.CASES:
            problems, seconds = zip(
                *executor.map(exit_cases.run, [name] * options.runs), strict=True
            )
            problems = list(filter(None, problems))
            bad_runs += len(problems)
            print(
                f"{name:32}{options.runs:6}{len(problems):6}"
                f"{statistics.median(seconds):12.2f} s{max(seconds):8.2f} s",
                flush=True,
            )
            if problems:
                print(problems[0], file=sys.stderr)
    return 1 if bad_runs else 0


if __name__ == "__main__":
    sys.exit(main())
