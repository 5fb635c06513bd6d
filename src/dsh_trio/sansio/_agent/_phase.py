"""Every transition of a run."""

from enum import Enum, auto


class Phase(Enum):
    """Of a Run."""

    QUEUED = auto()
    OPENING = auto()
    WORKING = auto()
    SAVING = auto()
    STOPPING = auto()
    DONE = auto()


class Step(Enum):
    TAKE_TURN = auto()
    PROMPT = auto()
    SETTLE = auto()
    STOP = auto()
    FINISH = auto()


RUN_TRANSITIONS: dict[Phase, dict[Step, Phase]] = {
    Phase.QUEUED: {Step.TAKE_TURN: Phase.OPENING, Step.FINISH: Phase.DONE},
    Phase.OPENING: {Step.PROMPT: Phase.WORKING, Step.STOP: Phase.STOPPING, Step.FINISH: Phase.DONE},
    Phase.WORKING: {
        Step.PROMPT: Phase.WORKING,
        Step.SETTLE: Phase.SAVING,
        Step.STOP: Phase.STOPPING,
        Step.FINISH: Phase.DONE,
    },
    Phase.SAVING: {Step.FINISH: Phase.DONE},
    Phase.STOPPING: {Step.FINISH: Phase.DONE},
    Phase.DONE: {},
}
