"""Steps are found with no change to the code, and NVTX ranges get the GPU time launched in them."""

from collections.abc import Callable
from functools import partial

from harness.trial import Trial, device, python


def loop(trial: Trial, name: str, steps: int, micro_batches: int = 1) -> None:
    """With gradient accumulation, either period is right, and the result says which was found."""
    if name == "compiled":
        trial.plain(python("loops.fixed", name=name, steps=2), "fill-cache").run()
    ours = trial.gpuspan(python("loops.fixed", name=name, steps=steps))
    trial.take_turn()
    trial.keep(ours.run() | {"micro_batches": micro_batches})
    found = device(ours).get("steps") or {"count": 0, "period": "no steps found"}
    truths = sorted({steps, steps * micro_batches})
    passed = any(abs(found["count"] - truth) <= 1 for truth in truths)
    target = f"within 1 of {' or '.join(map(str, truths))}"
    trial.expect("steps", f"{found['count']}, each {found['period']}", target, passed=passed)


def aperiodic(trial: Trial) -> None:
    """Random work has no steps."""
    ours = trial.gpuspan(python("loops.aperiodic"))
    trial.take_turn()
    trial.keep(ours.run())
    trial.equal("steps", device(ours).get("steps"), None)


def ranges(trial: Trial) -> None:
    """CUDA events give the truth. They also time the gaps between kernels, which come to about 1%."""
    ours = trial.gpuspan(python("loops.ranges"))
    trial.take_turn()
    truth = trial.keep(ours.run())
    found = {span["name"]: span for span in device(ours).get("ranges") or []}
    counts = {name: span["count"] for name, span in found.items()}
    trial.same_counts("ranges", counts, dict.fromkeys(truth["gpu_ns"], int(truth["count"])))
    for name, ns in truth["gpu_ns"].items():
        trial.near(f"GPU ns of {name}", found.get(name, {}).get("gpu_ns", 0), ns, 5)


CHECKS: dict[str, Callable[[Trial], None]] = {
    "eager": partial(loop, name="eager", steps=60),
    "compiled": partial(loop, name="compiled", steps=200),
    "graph": partial(loop, name="decode", steps=2000),
    "accumulation": partial(loop, name="accumulation", steps=50, micro_batches=4),
    "aperiodic": aperiodic,
    "ranges": ranges,
}
