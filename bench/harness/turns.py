"""Who may use the GPU. Processes share it by time slicing, so anything timed must have it alone."""

import threading


class Turns:
    """All checks prepare at once. When none is preparing any more, those that asked go one at a time, in order."""

    def __init__(self, names: list[str]) -> None:
        self._changed = threading.Condition()
        self._preparing = set(names)
        self._unfinished = list(names)

    def take(self, name: str) -> None:
        """Waits until the named check has the machine to itself, which lasts until it leaves."""
        with self._changed:
            self._preparing.discard(name)
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._preparing and self._unfinished[0] == name)

    def leave(self, name: str) -> None:
        """Says that the named check has ended, whether or not it took a turn."""
        with self._changed:
            self._preparing.discard(name)
            self._unfinished.remove(name)
            self._changed.notify_all()
