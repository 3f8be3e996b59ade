"""Every kernel is counted, and timed as another profiler times it."""

import ctypes
import gzip
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import tools
from harness.trial import Trial, device, devices, python
from harness.worker import Json, Worker


def demangle(symbol: str) -> str:
    """Returns the name that torch.profiler gives the symbol. A name that is not mangled stays as it is."""
    if not symbol.startswith("_Z"):
        return symbol
    cxa_demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    cxa_demangle.restype = ctypes.c_char_p
    name = cxa_demangle(symbol.encode(), None, None, ctypes.byref(ctypes.c_int()))
    return name.decode() if name else symbol


def kernel_counts(entry: Json) -> Counter[str]:
    """Returns the count of each kernel by its demangled symbol."""
    counts: Counter[str] = Counter()
    for kernel in entry["kernels"]:
        counts[demangle(kernel["symbol"])] += kernel["count"]
    return counts


def markers(entry: Json) -> tuple[int, int]:
    """Returns the count and the summed time of the kernels from workloads.cuda.launch_markers."""
    found = [kernel for kernel in entry["kernels"] if "spin_kernel" in kernel["symbol"]]
    return sum(kernel["count"] for kernel in found), sum(kernel["total_ns"] for kernel in found)


def bare_truth(bare: Worker) -> Json:
    """Runs a worker that the bare client sums by symbol, and returns its truth with those sums."""
    truth = bare.run()
    symbols = json.loads(bare.file("counts").read_text())["symbols"]
    counts = {demangle(symbol): count for symbol, (count, _) in symbols.items()}
    return truth | {"kernels": counts, "kernel_ns": sum(ns for _, ns in symbols.values())}


def _compare(trial: Trial, ours: Worker, truth: Json) -> None:
    trial.keep(truth)
    ours.run()
    entry = device(ours)
    trial.same_counts("kernels", kernel_counts(entry), truth["kernels"])
    trial.near("summed kernel ns", entry["kernel_ns"], truth["kernel_ns"], 3)
    trial.nothing_lost(entry)
    trial.note("late records, unobserved ns", f"{entry.get('late_records')}, {entry['unobserved_ns']}")


def launch(trial: Trial) -> None:
    """The counts are known, and the bare client gives the time."""
    command = [tools.launch(), "count", "100000"]
    bare, ours = trial.bare(command, "BARE_SYMBOLS"), trial.gpuspan(command)
    trial.take_turn()
    truth = bare_truth(bare)
    _compare(trial, ours, truth | {"kernels": {name: truth[name] for name in ("tick", "farewell")}})


def jax(trial: Trial) -> None:
    """The bare client gives the counts and the time."""
    command = python("jax_loop.train", steps=200)
    bare, ours = trial.bare(command, "BARE_SYMBOLS"), trial.gpuspan(command, "--graphs=kernels")
    trial.take_turn()
    _compare(trial, ours, bare_truth(bare))


def _against_torch(trial: Trial, name: str, steps: int) -> tuple[Worker, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        theirs = trial.plain(python("loops.fixed", name=name, steps=steps, trace=path), "torch")
        ours = trial.gpuspan(python("loops.fixed", name=name, steps=steps), "--graphs=kernels")
        trial.take_turn()
        truth = theirs.run()
        trace = path.read_bytes()
    kernels = [event for event in json.loads(trace)["traceEvents"] if event.get("cat") == "kernel"]
    # torch.profiler leaves very long symbols mangled.
    truth["kernels"] = Counter(demangle(kernel["name"]) for kernel in kernels)
    truth["kernel_ns"] = sum(round(kernel["dur"] * 1000) for kernel in kernels)
    _compare(trial, ours, truth)
    return ours, trace


def pytorch(trial: Trial, name: str, steps: int) -> None:
    """The same loop under torch.profiler, in another process, gives the counts and the time."""
    _against_torch(trial, name, steps)


def size(trial: Trial) -> None:
    """A recording is far smaller than torch.profiler's trace of the same loop, which is kept beside it."""
    ours, trace = _against_torch(trial, "small", 30)
    ours.file("trace.json.gz").write_bytes(gzip.compress(trace))
    recorded = ours.file("gpuspan").stat().st_size
    ratio = len(trace) / recorded
    trial.expect("trace over recording", f"{ratio:.0f} ({len(trace)} / {recorded} bytes)", ">= 20", passed=ratio >= 20)


def ranks(trial: Trial) -> None:
    """Two torchrun processes on one GPU are two ranks, each with its own kernels. Nothing is timed."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    ours = trial.gpuspan([sys.executable, "-m", *torchrun, "-m", "workloads", "loops.rank"], env={"BENCH_PACED": ""})
    truth = trial.keep(ours.finish())
    entries = devices(ours)
    found = sorted((f"markers_of_rank_{entry.get('rank')}", markers(entry)[0]) for entry in entries)
    trial.equal("ranks and their last kernels", found, sorted(truth.items()))
    for entry in entries:
        trial.nothing_lost(entry)


def _recorded_kernels(ours: Worker) -> int:
    command = [str(tools.GPUSPAN), "report", "--json", str(ours.file("gpuspan"))]
    report = subprocess.run(command, capture_output=True, timeout=10, check=False)
    entries = [] if report.returncode else json.loads(report.stdout)["devices"] or []
    return sum(entry["kernel_count"] for entry in entries)


def queued(trial: Trial, depth: int) -> None:
    """Kernels of 100 ms that never let the GPU idle arrive soon, and show no idle time or stall."""
    count, each = 70, 0.1
    ours = trial.gpuspan([tools.launch(), "queue", str(count), str(depth)], "--stall-after=4s")
    trial.take_turn()
    ours.send()
    started = ours.receive()["started_ns"] / 1e9
    delay = 0.0
    while trial.time_left() and (seen := _recorded_kernels(ours)) < count and ours.process.poll() is None:
        delay = max(delay, time.monotonic() - started - (seen + 1) * each)
        time.sleep(0.1)
    trial.keep(ours.finish())
    entry = device(ours)
    trial.at_most("longest wait for an ended kernel to be in the recording", delay, 3, " s")
    trial.equal("kernels", entry["kernel_count"], count)
    trial.near("compute ns", entry["compute_ns"], count * each * 1e9, 1)
    trial.at_most("idle", 100 * entry["idle_ns"] / entry["wall_ns"], 0.1, "%")
    trial.equal("stalls", entry.get("stalls") or [], [])
    trial.nothing_lost(entry)


CHECKS: dict[str, Callable[[Trial], None]] = {
    "launch": launch,
    "gpt": partial(pytorch, name="gpt", steps=15),
    "eager": partial(pytorch, name="eager", steps=30),
    "decode": partial(pytorch, name="decode", steps=100),
    "decode-deep": partial(pytorch, name="decode-deep", steps=10),
    "jax": jax,
    "ranks": ranks,
    "size": size,
    "queued-all": partial(queued, depth=70),
    "queued-three": partial(queued, depth=3),
}
