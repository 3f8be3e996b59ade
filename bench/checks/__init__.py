"""The checks by name, in the order of their turns. Cost is last, when the other workers have left the machine."""

from checks import cost, counts, faults, fleet, graphs, models, steps

CHECKS = {
    f"{module.__name__.removeprefix('checks.')}-{name}": check
    for module in (counts, faults, steps, graphs, models, fleet, cost)
    for name, check in module.CHECKS.items()
}
