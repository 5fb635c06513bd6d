"""Frames as the runtime writes them, and an engine to feed them to, for tests of the core."""

import json

from dsh_trio.sansio import CallStarted, Engine, RunSpec, StopRuntime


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


class Launched:
    def __init__(self, bridge=True, **initialize):
        self.bridge, self.initialize, self.expected = bridge, initialize, {}
        self.tested_releases = ()

    def redact(self, text):
        return text

    def startup_problem(self, stderr):
        return None


class Wire:
    """An engine after its handshake, with the test as its runtime and one session, `s`."""

    def __init__(self, *, bridge=True, hello=None, launched=None, greeting=None, **options):
        self.engine, self.bridge = Engine(**options), bridge
        self.log, self._events = [], []
        self.started = self.engine.start()
        self.engine.connect(launched or Launched(bridge))
        self.answer("initialize", greeting)
        if bridge:
            self.answer("trio/hello", {"features": ["wait", "approvals"], **(hello or {})})

    @property
    def events(self):
        self._events += self.engine.events_received()
        return self._events

    @property
    def jobs(self):
        return [event.job for event in self.events if isinstance(event, CallStarted)]

    @property
    def must_stop(self):
        self.log += sent(self.engine)
        says_goodbye = any(message.get("method") == "shutdown" for message in self.log)
        return says_goodbye or any(isinstance(event, StopRuntime) for event in self.events)

    def feed(self, *frames):
        self.engine.receive_data(b"".join(frames))

    def exit(self):
        self.engine.receive_eof()
        return self.events

    def last(self, method=None):
        """The last request with this method, or the last response."""
        self.log += sent(self.engine)
        return [message for message in self.log if message.get("method") == method][-1]

    def answer(self, method, result=None):
        self.feed(frame(id=self.last(method)["id"], result={} if result is None else result))

    def refuse(self, method, message):
        self.feed(frame(id=self.last(method)["id"], error={"code": -32603, "message": message}))

    def prompt(self, **spec):
        """A run whose prompt has been sent."""
        run = self.engine.run(RunSpec("s", "hi", new=True, **spec))
        if self.bridge:
            self.answer("trio/run/begin")
        return run

    def start(self, **spec):
        """A run whose turn has begun."""
        run = self.prompt(**spec)
        self.feed(spliced("s", 0, ["m"]), status("s", "running"), event("s", "turn/start", turn=1))
        self.answer("session/prompt", {"messageId": "m"})
        return run

    def finish(self, text="done"):
        self.feed(said("s", text), turn_end("s"), status("s", "idle"))
        if self.bridge:
            self.answer("trio/run/end")

    def call(self, name, arguments, kind="tool", token=1, run=1, **more):
        params = {"sessionId": "s", "run": run, "kind": kind, "token": token, "name": name, **more}
        self.feed(frame(id=token, method="trio/call", params={**params, "arguments": arguments}))

    def do_jobs(self):
        while jobs := [job for job in self.jobs if not job.done]:
            do(jobs[0])

    def confirm_stops(self):
        self.log += sent(self.engine)
        while ends := [m for m in self.log if m.get("method") == "trio/run/end" and m["id"]]:
            id, ends[0]["id"] = ends[0]["id"], None
            self.feed(frame(id=id, result={}))
            self.log += sent(self.engine)


def do(job):
    try:
        job.finish(job.bind()())
    except Exception as error:
        job.fail(error)
