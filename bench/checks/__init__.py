"""The checks by name, in the order of their turns. Cost is last, when the other workers have left the machine."""

from checks import cost, counts, faults, graphs, models, steps

CHECKS = {
    f"{module.__name__.removeprefix('checks.')}-{name}": check
    for module in (counts, faults, steps, graphs, models, cost)
    for name, check in module.CHECKS.items()
}
