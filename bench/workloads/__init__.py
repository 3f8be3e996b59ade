"""GPU workloads. Run one from bench/ with `python3 -m workloads MODULE.FUNCTION [NAME=VALUE ...]`.

Each function takes its turn before its first GPU work, and returns what it knows to be true of its run.
"""
