"""Kernel classes cover models that they were not written from."""

from collections.abc import Callable
from functools import partial

from harness.trial import Trial, device, python


def classes(trial: Trial, model: str) -> None:
    """Little kernel time is in the class `other`."""
    command = python(f"models.{model}")
    if model == "compiled":
        trial.plain(command, "fill-cache").run()
    ours = trial.gpuspan(command)
    trial.take_turn()
    trial.keep(ours.run())
    entry = device(ours)
    other = sorted(((k["total_ns"], k["name"]) for k in entry["kernels"] if k["class"] == "other"), reverse=True)
    share = 100 * sum(ns for ns, _ in other) / entry["kernel_ns"]
    heaviest = f"of {len(entry['kernels'])} kernels; heaviest: {[name[:60] for _, name in other[:3]]}"
    trial.expect("kernel time in class other", f"{share:.2f}% {heaviest}", "< 5%", passed=share < 5)


CHECKS: dict[str, Callable[[Trial], None]] = {
    model: partial(classes, model=model) for model in ("resnet", "mobilenet", "llama", "generate", "compiled")
}
