"""Each planted fault is the first finding, with the right size, and a healthy run has none."""

from collections.abc import Callable
from functools import partial

from harness import tools
from harness.trial import Trial, device, python
from harness.worker import Json


def _finding(trial: Trial, entry: Json, kind: str) -> Json:
    """Expects the kind to come first, and returns that finding wherever it came."""
    findings = entry.get("findings") or []
    kinds = [finding["kind"] for finding in findings]
    trial.expect("findings", kinds, f"{kind} first", passed=kinds[:1] == [kind])
    if findings:
        trial.note("first finding", findings[0]["text"])
    return next((finding for finding in findings if finding["kind"] == kind), {"ns": 0, "share": 0})


def steady(trial: Trial, workload: str, kind: str) -> None:
    """The truth is the share of a step that goes away when the same loop runs mended, with no profiler."""
    mended = trial.plain(python(f"faults.{workload}", planted=0), "mended")
    ours = trial.gpuspan(python(f"faults.{workload}"))
    trial.take_turn()
    mended_ns = mended.run()["step_ns"]
    truth = ours.run()
    trial.keep(truth := truth | {"kind": kind, "mended_step_ns": mended_ns, "share": 1 - mended_ns / truth["step_ns"]})
    trial.near("share", _finding(trial, device(ours), kind)["share"], truth["share"], 10)


def slow_step(trial: Trial) -> None:
    """CUDA events give the time that the slow steps took beyond the median."""
    ours = trial.gpuspan(python("faults.slow_step"))
    trial.take_turn()
    truth = trial.keep(ours.run() | {"kind": "slow_steps"})
    entry = device(ours)
    trial.near("ns at stake", _finding(trial, entry, "slow_steps")["ns"], truth["slow_extra_ns"], 10)
    trial.equal("slow steps", (entry.get("steps") or {}).get("slow_count"), truth["slow_count"])


def spin(trial: Trial) -> None:
    """The kernel spins by the wall clock, so it runs while the other checks prepare."""
    ours = trial.gpuspan([tools.launch(), "spin", "60"])
    truth = trial.keep(ours.run() | {"kind": "stall"})
    entry = device(ours)
    trial.near("ns at stake", _finding(trial, entry, "stall")["ns"], truth["spin_ns"], 10)
    stalls = [(stall["stuck"], stall["last_finished"], stall["ongoing"]) for stall in entry.get("stalls") or []]
    trial.equal("stalls (stuck, last finished, ongoing)", stalls, [("spin", "tick", False)])
    trial.at_most("idle", 100 * entry["idle_ns"] / entry["wall_ns"], 1, "%")


def healthy(trial: Trial) -> None:
    """The gpt workload is bound by the GPU."""
    ours = trial.gpuspan(python("loops.fixed", name="gpt", steps=100))
    trial.take_turn()
    trial.keep(ours.run())
    trial.equal("findings", [finding["text"] for finding in device(ours).get("findings") or []], [])


CHECKS: dict[str, Callable[[Trial], None]] = {
    "loader": partial(steady, workload="loader", kind="host_busy"),
    "item": partial(steady, workload="item", kind="sync"),
    "tiny": partial(steady, workload="tiny", kind="launch_bound"),
    "pageable": partial(steady, workload="pageable", kind="pageable_copies"),
    "slow-step": slow_step,
    "spin": spin,
    "healthy": healthy,
}
