"""Who may end a run early: a signal, a control call, or a user's callback."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

import numpy as np

from perilune_core.files import Record


class Listener:
    """Calls the user's function. If that raises, the run saves and stops before the error shows."""

    def __init__(
        self, function: Callable[[Record], object] | None, stop: Callable[[], None]
    ) -> None:
        self._function, self._stop = function, stop
        self.error: Exception | None = None

    def hear(self, line: Record) -> None:
        try:
            answer = self._function(dict(line)) if self._function and not self.error else None
            if answer is True or answer is np.True_:
                self._stop()
        except Exception as error:
            self.error = error
            self._stop()


class StopRequests:
    """The first request saves and scores; a second skips the scoring; a third Ctrl-C quits."""

    def __init__(self) -> None:
        self._count = 0
        self.signal: int | None = None

    def count(self) -> int:
        return self._count

    def ask(self) -> None:
        self._count = max(1, self._count)

    @contextlib.contextmanager
    def on_signals(self) -> Iterator[None]:
        def handle(number: int, frame: object) -> None:
            self.signal = number
            if number != signal.SIGINT:
                self.ask()
                return
            self._count += 1
            if self._count > 2:
                raise KeyboardInterrupt

        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            numbers.append(signal.SIGHUP)
        if threading.current_thread() is not threading.main_thread():
            numbers = []
        before = {number: signal.signal(number, handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
