"""Runs checks: builds their tools, starts their workers, and lets them have the GPU one at a time."""
