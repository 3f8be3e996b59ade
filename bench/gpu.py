"""Checks gpuspan's counts, cost and findings on a real NVIDIA GPU."""

import argparse
import dataclasses
import json
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from types import FrameType

from checks import CHECKS
from harness import tools
from harness.trial import Trial
from harness.turns import Turns


def select(parser: argparse.ArgumentParser, wanted: list[str]) -> set[str]:
    """Returns the checks that the words name. The part of a name before its first dash names its group."""
    names: set[str] = set()
    for word in wanted:
        matches = {name for name in CHECKS if word in (name, name.split("-")[0])}
        if not matches:
            parser.error(f"no check or group is called {word}; --list shows them")
        names |= matches
    return names


def run(names: list[str], out: Path, patience: float) -> bool:
    """Runs the checks, and prints and saves each one's results as it ends. Returns whether all passed."""
    began = time.monotonic()
    turns = Turns(names)
    trials = [Trial(name, out, turns, patience) for name in names]

    def abandon(number: int, _: FrameType | None) -> None:
        for trial in trials:
            trial.stop()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    signal.signal(signal.SIGINT, abandon)
    signal.signal(signal.SIGTERM, abandon)
    ended: list[Trial] = []
    with ThreadPoolExecutor(len(trials)) as pool:
        running = {pool.submit(trial.run, CHECKS[trial.name]): trial for trial in trials}
        for future in as_completed(running):
            trial = running[future]
            ended.append(trial)
            clock = f"time  {trial.name}: {trial.seconds:.1f} s, ended at {time.monotonic() - began:.0f} s"
            print(*trial.results, clock, sep="\n", flush=True)
            results = [dataclasses.asdict(result) for trial in ended for result in trial.results]
            seconds = {trial.name: round(trial.seconds, 1) for trial in ended}
            (out / "results.json").write_text(json.dumps({"results": results, "seconds": seconds}, indent=1) + "\n")
    failed = [trial.name for trial in trials if not all(result.passed for result in trial.results)]
    print(f"{len(trials) - len(failed)} of {len(trials)} checks passed.", *(["Failed:", *failed] if failed else []))
    return not failed


def main() -> int:
    """Returns the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help="a check or a group of checks (default: all)")
    parser.add_argument("--skip", action="append", default=[], metavar="CHECK", help="leave this one out")
    parser.add_argument("--out", type=Path, default=tools.BUILD / "out", metavar="DIR", help="where the files go")
    parser.add_argument("--patience", type=float, default=1, metavar="FACTOR", help="multiplies every timeout")
    parser.add_argument("--list", action="store_true", help="print the names of the checks")
    args = parser.parse_intermixed_args()
    chosen = select(parser, args.checks or list(CHECKS)) - select(parser, args.skip)
    names = [name for name in CHECKS if name in chosen]
    if args.list:
        print(*names, sep="\n")
        return 0
    if not names:
        parser.error("every check is skipped")
    if not tools.GPUSPAN.exists():
        parser.error(f"{tools.GPUSPAN} is missing; run `make build`")
    args.out.mkdir(parents=True, exist_ok=True)
    return 0 if run(names, args.out.resolve(), args.patience) else 1


if __name__ == "__main__":
    sys.exit(main())
