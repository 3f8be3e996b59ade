"""A load that does not vary, for comparing what a GPU says of itself."""

import select
import sys
import time

import torch

from workloads.pacing import Truth, await_turn, say


def load() -> Truth:
    """Keeps the tensor cores busy, with copies to the GPU beside them. Answers each line with the bytes copied."""
    # Random values would draw so much power that the clocks would swing.
    matrix = torch.ones(8192, 8192, dtype=torch.bfloat16, device="cuda")
    product = matrix @ matrix
    source = torch.ones(128 << 20, dtype=torch.uint8).pin_memory()
    target = source.cuda()
    copying = torch.cuda.Stream()
    torch.cuda.synchronize()
    await_turn()
    copied = 0
    while True:
        for _ in range(10):
            torch.matmul(matrix, matrix, out=product)
        with torch.cuda.stream(copying):
            target.copy_(source, non_blocking=True)
        torch.cuda.synchronize()
        copied += source.numel()
        if select.select([sys.stdin], [], [], 0)[0]:
            if not sys.stdin.readline():
                return {}
            say({"copied": copied, "at": time.monotonic()})
