"""Events that wait for one consumer, within a byte budget."""

from collections import deque

from ..._errors import SlowConsumerError
from .._agenda import Agenda, Signal
from ._decode import EventReader, Notification
from ._types import Event

BUDGET_BYTES = 64 * 1024 * 1024
_BYTES_PER_ENTRY = 300


class Feed(Signal):
    """Events for one consumer. It is `Ready` when it stops being empty, and when it closes.

    The largest waiting frame is not counted, so one huge reply never fails a consumer.
    A consumer that falls behind by more than the budget gets SlowConsumerError: for good, or,
    with `recovers`, once for each gap.
    """

    closed: bool = False
    """Whether no more events will be added."""

    def __init__(
        self, agenda: Agenda, budget: int = BUDGET_BYTES, *, recovers: bool = False
    ) -> None:
        super().__init__(agenda)
        self._budget = budget
        self._reader = EventReader()
        self._recovers = recovers
        self._entries: deque[tuple[Notification, int]] = deque()
        self._bytes = self._largest = 0
        self._error: Exception | None = None
        self._gap: Exception | None = None

    def take(self) -> Event | None:
        """The next event, or None if there is none now; see `closed` for whether more may come.

        A feed that was closed by an error raises it after its last event.
        """
        if self._gap is not None:
            gap, self._gap = self._gap, None
            raise gap
        if self._entries:
            notification, size = self._entries.popleft()
            self._bytes -= size
            if size == self._largest:
                self._largest = 0
            return self._reader.read(notification)
        if self._error is not None:
            raise self._error
        return None

    def put(self, notification: Notification, *, counted: bool = True) -> None:
        if self.closed:
            return
        size = len(notification.frame) + _BYTES_PER_ENTRY if counted else 0
        self._entries.append((notification, size))
        self._bytes += size
        if size > self._largest:
            self._largest = size
        if self._bytes - self._largest > self._budget:
            self.fail(
                SlowConsumerError(
                    f"events were dropped: more than {self._budget} bytes were left unread"
                )
            )
        elif len(self._entries) == 1:
            self.ring()

    def fail(self, error: Exception) -> None:
        # Events are missing, so what waits here is dropped and the consumer is told.
        self._entries.clear()
        self._bytes = self._largest = 0
        if self._recovers:
            self._gap = error
            self.ring()
        else:
            self.close(error)

    def close(self, error: Exception | None = None) -> None:
        if not self.closed:
            self.closed = True
            self._error = error
            self.ring()
