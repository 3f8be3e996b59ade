"""How a workload talks to gpu.py: JSON objects on stdout, each on a line that starts with "@ ", and lines on stdin."""

import json
import os
import sys
from typing import Any

Truth = dict[str, Any]


def say(message: Truth) -> None:
    """Sends one message, in one write, since ranks share their stdout."""
    sys.stdout.write(f"@ {json.dumps(message)}\n")
    sys.stdout.flush()


def await_turn() -> None:
    """Under BENCH_PACED, says that the process is ready, and waits for a line that lets it use the GPU."""
    if os.environ.get("BENCH_PACED"):
        say({"pid": os.getpid()})
        if not sys.stdin.readline():
            sys.exit(1)
