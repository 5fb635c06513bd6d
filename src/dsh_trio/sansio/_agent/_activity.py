"""Whether a session works, and what else will wake it again."""

from contextlib import suppress

from ..._errors import ProtocolError
from .._events import (
    Event,
    GoalChanged,
    StatusChanged,
    SubagentStarted,
    TurnEnded,
    UnknownEvent,
    payloads,
    read_data,
)


class Activity:
    def __init__(self, root: str) -> None:
        self.root = root
        self.running = False
        self.working: set[str] = set()
        self.external: set[str] = set()
        self.workflows: set[str] = set()
        self.goal_armed = False

    @property
    def expects_more(self) -> bool:
        return bool(self.working or self.external or self.workflows or self.goal_armed)

    def expect_nothing(self) -> None:
        self.working, self.external, self.workflows = set(), set(), set()
        self.goal_armed = False

    def track(self, event: Event, has_wait: bool) -> None:
        session_id = event.session_id or ""
        is_root = session_id == self.root
        match event:
            case StatusChanged(status=status) if is_root:
                self.running = status != "idle"
            case SubagentStarted() | StatusChanged(status="running") if not is_root:
                self.working.add(session_id)
            case Event(type="subagent.finished"):
                self.working.discard(session_id)
            case GoalChanged(operation=operation) if is_root and operation != "edit":
                self.goal_armed = operation in ("create", "resume")
            case TurnEnded(reason="error" | "aborted" | "max-tokens") if is_root:
                self.goal_armed = False  # The runtime disarms it too, with no event.
            case UnknownEvent(type="subagent/catalog") if is_root and has_wait:
                with suppress(ProtocolError):
                    entry = read_data(event.frame, payloads.Catalog)
                    if entry.mode == "external":
                        self.external.add(entry.child_id)
            case UnknownEvent(type="job/registered" | "job/settled") if is_root:
                with suppress(ProtocolError):
                    self._track_job(event, has_wait)

    def _track_job(self, event: Event, has_wait: bool) -> None:
        """A workflow is subagents at work, even between two of them. A shell job is not."""
        job = read_data(event.frame, payloads.BackgroundJob)
        if event.type == "job/registered" and job.kind == "workflow":
            self.workflows.add(job.job_id)
        elif event.type == "job/settled" and job.job_id in self.workflows:
            self.workflows.remove(job.job_id)
            if has_wait:
                self.working.add(job.job_id)  # Until the root has had its chance to wake.
