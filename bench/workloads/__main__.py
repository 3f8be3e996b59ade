"""Runs one workload, and prints its truth."""

import importlib
import sys

from workloads.pacing import say

if len(sys.argv) < 2 or "." not in sys.argv[1]:
    sys.exit("usage: python3 -m workloads MODULE.FUNCTION [NAME=VALUE ...]")
module, function = sys.argv[1].split(".")
settings = (argument.split("=", 1) for argument in sys.argv[2:])
workload = getattr(importlib.import_module(f"workloads.{module}"), function)
say(workload(**{name: int(value) if value.isdigit() else value for name, value in settings}))
