"""Loops with a planted fault. With planted=0, the steady ones run the same work with the fault mended."""

import itertools
import statistics
import time

import torch

from workloads import cuda, nets
from workloads.pacing import Truth


def _mean_step(step: cuda.Step, steps: int) -> Truth:
    warm_up = 10
    cuda.repeat(step, warm_up)
    begin = cuda.mark()
    cuda.repeat(step, steps)
    return {"steps": warm_up + steps, "step_ns": cuda.between(begin, cuda.mark()) / steps}


def loader(planted: int = 1) -> Truth:
    """The data loader sleeps for 15 ms before each batch."""
    cuda.start()
    net = nets.Regression()
    batch = torch.zeros(1024, 256, dtype=torch.bfloat16).pin_memory()

    def step() -> None:
        if planted:
            time.sleep(0.015)
        net.x[: len(batch)].copy_(batch, non_blocking=True)
        net.step().item()

    return _mean_step(step, 100)


def item(planted: int = 1) -> Truth:
    """The inner loop of a solver reads its residual with .item()."""
    cuda.start()
    x, y = torch.rand(2, 1 << 24, device=cuda.DEVICE)

    def step() -> None:
        for _ in range(20):
            residual = torch.lerp(x, y, 0.5).amax()
            if planted:
                residual.item()
        x.cos_()

    return _mean_step(step, 400)


def tiny(planted: int = 1) -> Truth:
    """Hundreds of tiny kernels are launched one by one. Mended, they are one graph."""
    cuda.start()
    x = torch.rand(256, device=cuda.DEVICE)

    def step() -> None:
        y = x
        for _ in range(100):
            y = y.sin() * 0.5 + x
        y.sum()

    return _mean_step(step if planted else cuda.graphed(step), 150)


def pageable(planted: int = 1) -> Truth:
    """Each step copies 64 MiB from pageable memory. Mended, the memory is pinned and the copy runs beside the step."""
    batch = torch.ones(1 << 24)
    cuda.start()
    net = nets.Regression()
    batch = batch if planted else batch.pin_memory()
    staged = torch.empty_like(batch, device=cuda.DEVICE)
    side = torch.cuda.Stream()

    def step() -> None:
        if planted:
            staged.copy_(batch)
        else:
            torch.cuda.current_stream().wait_stream(side)
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                staged.copy_(batch, non_blocking=True)
        net.step()

    return _mean_step(step, 150)


def slow_step(steps: int = 550) -> Truth:
    """Every hundredth step waits for the GPU and then takes 100 ms, as a checkpoint would."""
    cuda.start()
    net = nets.Regression()
    slow = range(99, steps, 100)
    marks = [cuda.mark()]
    for number in range(steps):
        net.step()
        if number in slow:
            torch.cuda.synchronize()
            time.sleep(0.1)
        marks.append(cuda.mark())
    durations = list(itertools.starmap(cuda.between, itertools.pairwise(marks)))
    median = statistics.median(durations)
    extra = sum(durations[number] - median for number in slow)
    return {"steps": steps, "step_ns": median, "slow_count": len(slow), "slow_extra_ns": extra}
