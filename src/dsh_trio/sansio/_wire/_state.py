"""Every state transition. A pair that is missing from a table is not allowed."""

from enum import Enum, auto


class State(Enum):
    """Of a Connection."""

    OPEN = auto()
    CLOSING = auto()
    CLOSED = auto()


class Input(Enum):
    REQUEST = auto()
    SHUTDOWN = auto()
    NOTIFY = auto()
    RESPOND = auto()
    EOF = auto()
    FAULT = auto()


CONNECTION_TRANSITIONS: dict[State, dict[Input, State]] = {
    State.OPEN: {
        Input.REQUEST: State.OPEN,
        Input.NOTIFY: State.OPEN,
        Input.RESPOND: State.OPEN,
        Input.SHUTDOWN: State.CLOSING,
        Input.EOF: State.CLOSED,
        Input.FAULT: State.CLOSED,
    },
    State.CLOSING: {
        Input.RESPOND: State.CLOSING,
        Input.EOF: State.CLOSED,
        Input.FAULT: State.CLOSED,
    },
    State.CLOSED: {},
}
