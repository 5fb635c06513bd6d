"""Frames as the runtime writes them, and an engine to feed them to, for tests of the core."""

import json

from dsh_trio.sansio import Engine, RunSpec


def frame(**body):
    return json.dumps({"jsonrpc": "2.0", **body}, separators=(",", ":")).encode() + b"\n"


def note(method, **params):
    return frame(method=method, params=params)


def event(session, type, **data):
    return note("session.event", sessionId=session, event={"type": type, "data": data})


def status(session, status):
    return note("session.status", sessionId=session, status=status)


def said(session, text, tokens=1):
    message = {"content": [{"type": "text", "text": text}]}
    return event(session, "assistant/message", message=message, usage={"outputTokens": tokens})


def delta(session, text):
    chunk = {"type": "assistant/chunk", "data": {"chunk": {"type": "text-delta", "text": text}}}
    return note("trio/event", sessionId=session, event=chunk)


def spliced(session, start, ids=(), **more):
    inserted = [{"id": id} for id in ids]
    return event(session, "agent/inbox/spliced", start=start, inserted=inserted, **more)


def turn_end(session, kind="completed"):
    error = {"error": {"code": "AUTH", "message": "bad key"}} if kind == "error" else {}
    return event(session, "turn/end", reason={"kind": kind, **error})


def subagent(change, parent, child):
    return note(f"subagent.{change}", parentSessionId=parent, childSessionId=child)


def sent(source):
    """What a Connection or an Engine has to send, decoded. It must be whole frames."""
    *lines, rest = source.data_to_send().split(b"\n")
    assert rest == b""
    return [json.loads(line) for line in lines]


class Wire:
    """An engine after its handshake, with the test as its runtime and one session, `s`."""

    def __init__(self, *, bridge=True, **options):
        self.engine = Engine(**options)
        self.log = []
        self.engine.start({}, bridge=bridge)
        self.answer("initialize")
        if bridge:
            self.answer("trio/hello", {"features": ["wait"]})

    def feed(self, *frames):
        self.engine.receive_data(b"".join(frames))

    def last(self, method=None):
        """The last request with this method, or the last response."""
        self.log += sent(self.engine)
        return [message for message in self.log if message.get("method") == method][-1]

    def answer(self, method, result=None):
        self.feed(frame(id=self.last(method)["id"], result=result))

    def refuse(self, method, message):
        self.feed(frame(id=self.last(method)["id"], error={"code": -32603, "message": message}))

    def prompt(self, on_job=None, **spec):
        """A run whose prompt has been sent."""
        run = self.engine.run(RunSpec("s", "hi", new=True, **spec), on_job)
        if self.engine.bridged:
            self.answer("trio/run/begin")
        return run

    def start(self, on_job=None, **spec):
        """A run whose turn has begun."""
        run = self.prompt(on_job, **spec)
        self.feed(spliced("s", 0, ["m"]), status("s", "running"), event("s", "turn/start", turn=1))
        self.answer("session/prompt", {"messageId": "m"})
        return run

    def finish(self, text="done"):
        self.feed(said("s", text), turn_end("s"), status("s", "idle"))
        if self.engine.bridged:
            self.answer("trio/run/end")

    def call(self, name, arguments, kind="tool", token=1):
        params = {"sessionId": "s", "kind": kind, "token": token, "name": name}
        self.feed(frame(id=token, method="trio/call", params={**params, "arguments": arguments}))
