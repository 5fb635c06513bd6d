"""Framing, requests and routing, for any bytes in any pieces."""

import json
from collections import Counter
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from dsh_trio import (
    HarnessError,
    JsonRpcError,
    ProtocolError,
    RequestTimeoutError,
    SlowConsumerError,
    TextDelta,
    TransportClosedError,
)
from dsh_trio.sansio import (
    Closed,
    Connection,
    Dispatcher,
    Feed,
    FrameLost,
    Junk,
    Notification,
    Pending,
    Ready,
    Response,
)
from dsh_trio.sansio._agenda import Agenda, Chore
from dsh_trio.sansio._events._router import Lineage
from dsh_trio.testing.strategies import chunkings, frames, json_values, junk_lines, session_trees
from tests import core_wire as wire

names = st.sampled_from("abcde")
any_frames = frames(names, surrogates=True)
limits = st.sampled_from([40, 130, 10_000])


@st.composite
def damaged_frames(draw):
    frame = draw(any_frames)
    start = draw(st.integers(0, len(frame)))
    return frame[:start] + draw(st.binary(max_size=3)) + frame[start + draw(st.integers(0, 9)) :]


streams = st.lists(any_frames | junk_lines() | damaged_frames() | st.binary(), max_size=6).map(
    b"".join
)


def receive(pieces, limit=10_000):
    connection = Connection(max_frame_bytes=limit)
    for _ in range(5):
        connection.request("m")
    messages = []
    for piece in pieces:
        messages += connection.receive_data(piece)
        assert connection.buffered <= limit
    return messages + connection.receive_eof()


@given(streams, limits, st.data())
def test_any_chunking_gives_the_same_messages(stream, limit, data):
    def spelt(messages):
        return [
            (m.id, bytes(m.raw_result), repr(m.error)) if type(m) is Response else m
            for m in messages
        ]

    whole = spelt(receive([stream], limit))
    assert spelt(receive(data.draw(chunkings(stream)), limit)) == whole
    assert spelt(receive([stream[i : i + 1] for i in range(len(stream))], limit)) == whole


@given(streams, limits)
def test_any_bytes_end_each_request_exactly_once(stream, limit):
    *messages, closed = receive([stream], limit)
    assert isinstance(closed, Closed)
    assert not any(isinstance(message, Closed) for message in messages)
    answered = [m.id for m in messages if isinstance(m, Response)]
    lost = [m.request_id for m in messages if isinstance(m, FrameLost) and m.session_id is None]
    assert sorted([*answered, *lost, *closed.unanswered]) == [1, 2, 3, 4, 5]
    for message in messages:
        if isinstance(message, Notification):
            assert message.decode().type == message.type


@given(st.lists(st.tuples(junk_lines(), st.booleans(), frames(names)), max_size=4))
def test_junk_costs_no_frame_even_when_glued_to_one(parts):
    def kept(stream):
        return [
            (type(m), getattr(m, "frame", None)) for m in receive([stream]) if type(m) is not Junk
        ]

    noisy = b"".join((junk[:-1] if glued else junk) + frame for junk, glued, frame in parts)
    assert kept(noisy) == kept(b"".join(frame for *_, frame in parts))


@given(st.integers(100, 400), st.integers(-2, 2), st.data())
def test_a_frame_is_refused_exactly_when_it_passes_the_limit(limit, excess, data):
    frame = wire.frame(id=1, result="x" * (limit + excess + 1 - len(wire.frame(id=1, result=""))))
    stream = wire.frame(id=2) + frame + wire.frame(id=3)
    kinds = [type(m) for m in receive(data.draw(chunkings(stream)), limit)]
    assert kinds == [Response, FrameLost if excess > 0 else Response, Response, Closed]


@given(st.lists(st.sampled_from(["a", "é", "🌍", "\\", '"', "\\ud83c"]), min_size=1), st.data())
def test_deltas_join_to_the_text_wherever_the_model_cuts_it(parts, data):
    text = "".join(parts)
    units = text.encode("utf-16-le")
    cuts = sorted(data.draw(st.sets(st.integers(0, len(units) // 2))) | {0, len(units) // 2})
    pieces = [units[2 * a : 2 * b] for a, b in pairwise(cuts)]
    deltas = [wire.delta("s", piece.decode("utf-16-le", "surrogatepass")) for piece in pieces]
    events = [message.decode() for message in receive(deltas)[:-1]]
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == text


@given(st.lists(st.tuples(names, names)), names)
def test_lineage_stays_a_forest_whatever_edges_are_reported(edges, forgotten):
    lineage, expected = Lineage(), {}

    def chain(name):
        return [name, *chain(expected[name])] if name in expected else [name]

    for parent, child in edges:
        if child not in expected and child not in chain(parent):
            expected[child] = parent
        lineage.add(parent, child)
        assert lineage.parents == expected
    assert all(lineage.ancestry(name) == chain(name) for name in "abcde")
    lineage.forget_descendants(forgotten)
    assert lineage.parents == {c: p for c, p in expected.items() if forgotten not in chain(p)}


@given(session_trees("a"), session_trees("b"), st.randoms())
def test_a_tree_subscription_gets_its_tree_and_no_other(first, second, random):
    dispatcher = Dispatcher()
    feed = dispatcher.router.subscribe("a", descendants=True)
    turns = [iter(first.frames)] * len(first.frames) + [iter(second.frames)] * len(second.frames)
    random.shuffle(turns)
    dispatcher.receive_data(b"".join(map(next, turns)))
    for source, tree in ((feed, first), (dispatcher.router.unmatched, second)):
        assert [event.frame + b"\n" for event in iter(source.take, None)] == tree.frames


@given(st.lists(st.sampled_from("ab")))
def test_sessions_that_share_a_read_each_get_their_own_events(owners):
    dispatcher = Dispatcher()
    feeds = {id: dispatcher.router.subscribe(id) for id in "ab"}
    event = '{"method":"session.event","params":{"sessionId":"%s","event":{"type":"t","seq":%d}}}\n'
    dispatcher.receive_data("".join(event % (id, seq) for seq, id in enumerate(owners)).encode())
    for id, feed in feeds.items():
        expected = [seq for seq, owner in enumerate(owners) if owner == id]
        assert [event.seq for event in iter(feed.take, None)] == expected


@given(st.lists(st.none() | st.sampled_from([1, 700, 2000, 50_000]), min_size=10))
def test_a_feed_keeps_to_its_budget_and_drops_nothing_in_silence(sizes):
    feed, waiting = Feed(Agenda(), 5000), []
    for number, size in enumerate(sizes):
        if size is None:
            event = feed.take()
            assert (event and event.frame) == (waiting.pop(0) if waiting else None)
            continue
        waiting.append(b"%d" % number + b" " * size)
        feed.put(Notification("m", None, "m", waiting[-1]))
        if feed.closed:
            assert sum(len(frame) + 300 for frame in waiting) > 5000
            assert len(waiting) > 1
            assert isinstance(error_of(feed), SlowConsumerError)
            return
        assert sum(map(len, waiting)) - max(map(len, waiting)) <= 5000


def error_of(feed):
    try:
        feed.take()
    except HarnessError as error:
        return error
    return None


@given(st.lists(st.sampled_from(["settle", "interrupt", "run"])))
def test_a_task_ends_once_and_a_chore_hides_no_bug(moves):
    agenda, ends, raised = Agenda(), [], []
    awaited, bug = Pending(agenda), ValueError()

    def steps():
        try:
            yield from awaited
        finally:
            ends.append(awaited.done)

    chore = Chore(agenda, steps())
    for move in [*moves, "settle", "run"]:
        if move == "settle":
            awaited.settle()
        elif move == "interrupt":
            chore.fail(bug)
        else:
            try:
                agenda.run()
            except ValueError as error:
                raised.append(error)
    assert (len(ends), chore.done) == (1, True)
    assert raised == ([bug] if chore.error else [])
    assert not awaited._waiters


KEYS = ["run", "sessionId", "event", "type", "data", "token", "kind", "name", "arguments", "stream"]
KEYS += ["childSessionId", "parentSessionId", "status", "inserted", "reason", "message", "content"]
WORDS = ["s", "tool", "approve", "idle", "turn/end", "assistant/message", "agent/inbox/spliced"]
METHODS = ["session.event", "session.status", "subagent.started", "subagent.finished", "trio/call"]
METHODS += ["trio/abort", "trio/event", "trio/heal/open", "trio/heal/feed", "trio/heal/match"]
near_misses = st.recursive(
    st.sampled_from([*WORDS, None, 1, -1, 1.5, 10**30, True, "", "\ud83d", []]),
    lambda inner: st.dictionaries(st.sampled_from(KEYS), inner, max_size=5),
    max_leaves=8,
)
envelopes = st.fixed_dictionaries(
    {"jsonrpc": st.just("2.0")},
    optional={
        "id": st.integers(1, 6) | near_misses,
        "method": st.sampled_from(METHODS),
        "params": near_misses,
        "result": near_misses,
        "error": near_misses,
    },
)


@st.composite
def altered_frames(draw):
    """A good frame with one value, at any depth, replaced."""
    call = {
        "sessionId": "s",
        "kind": "tool",
        "run": 1,
        "token": 1,
        "name": "submit_output",
        "arguments": "{}",
    }
    good = [wire.said("s", "x"), wire.turn_end("s"), wire.status("s", "idle"), wire.delta("s", "x")]
    good += [wire.spliced("s", 0, ["m"]), wire.subagent("started", "s", "c")]
    good += [wire.frame(id=1, method="trio/call", params=call), wire.note("trio/abort", token=1)]
    good += [wire.frame(id=4, result={"messageId": "m"})]
    root = node = json.loads(draw(st.sampled_from(good)))
    while True:
        key = draw(st.sampled_from(list(node)[::-1] if type(node) is dict else range(len(node))))
        if not (node[key] and isinstance(node[key], dict | list) and draw(st.integers(0, 3)) < 3):
            node[key] = draw(near_misses)
            return root
        node = node[key]


@given(
    st.lists(altered_frames() | envelopes | json_values(surrogates=True), min_size=1, max_size=4),
    st.sampled_from(["prompt", "start"]),
)
def test_no_json_makes_the_engine_raise_or_lose_a_run(values, stage):
    runtime = wire.Wire()
    run = getattr(runtime, stage)(output=int, watch="tree-deltas")
    runtime.feed(*(json.dumps(value).encode() + b"\n" for value in values))
    runtime.exit()
    assert isinstance(run.error, HarnessError)
    assert all(event.type for event in iter(run.feed.take, None))


class Requests(RuleBasedStateMachine):
    """A Dispatcher against a list of what each request and each subscriber must get."""

    def __init__(self):
        super().__init__()
        self.dispatcher = Dispatcher(max_frame_bytes=400)
        self.replies, self.outcomes, self.settled = [], {}, Counter()
        self.parents, self.feeds, self.owed = {}, {}, []
        self.closed = None
        self.serial = 0

    def feed(self, frame, cut=0):
        self.dispatcher.receive_data(frame[:cut])
        self.dispatcher.receive_data(frame[cut:])

    def chain(self, name):
        return [name, *self.chain(self.parents[name])] if name in self.parents else [name]

    def listeners(self, session):
        return [
            expected
            for (name, descendants), expected in self.feeds.values()
            if name in (None, session) or (descendants and name in self.chain(session))
            if not (expected and isinstance(expected[-1], type))
        ]

    def close(self, error):
        if self.closed is None:
            self.closed = error
            for reply in self.replies:
                self.outcomes.setdefault(reply, error)
            for _, expected in self.feeds.values():
                expected.append(error)

    @rule(many=st.integers(1, 3))
    def request(self, many):
        for _ in range(many):
            reply = self.dispatcher.request("m", {"text": "two\nlines"})
            ids = [frame["id"] for frame in wire.sent(self.dispatcher.connection)]
            if self.closed:
                assert ids == []
                self.outcomes[reply] = self.closed
            else:
                assert ids == [reply.id]
                assert reply.id not in [earlier.id for earlier in self.replies]
            self.replies.append(reply)

    @precondition(lambda self: self.replies)
    @rule(
        index=st.integers(0, 9),
        how=st.sampled_from(["result", "error", "huge", "cut", "expire"]),
        cut=st.integers(0, 60),
    )
    def answer(self, index, how, cut):
        """Any request, so that replies also come twice, and after a timeout."""
        reply = self.replies[index % len(self.replies)]
        self.serial += 1
        outcome, frame = {
            "result": (self.serial, wire.frame(id=reply.id, result=self.serial)),
            "error": (JsonRpcError, wire.frame(id=reply.id, error={"code": 1, "message": "no"})),
            "huge": (ProtocolError, wire.frame(id=reply.id, result="x" * 400)),
            "cut": (ProtocolError, wire.frame(id=reply.id, result="text")[:-4] + b"\n"),
            "expire": (RequestTimeoutError, b""),
        }[how]
        self.outcomes.setdefault(reply, outcome)
        if how == "expire":
            reply.fail(RequestTimeoutError())
        self.feed(frame, cut)

    @rule(name=st.none() | names, descendants=st.booleans())
    def subscribe(self, name, descendants):
        if not self.closed:
            feed = self.dispatcher.router.subscribe(name, descendants=descendants)
            self.feeds[feed] = (name, descendants), []

    @precondition(lambda self: self.feeds)
    @rule()
    def unsubscribe(self):
        feed = next(iter(self.feeds))
        self.check_feed(feed)
        self.dispatcher.router.unsubscribe(feed)

    @rule(parent=names, child=names)
    def start_subagent(self, parent, child):
        if child not in self.parents and child not in self.chain(parent):
            self.parents[child] = parent
        self.notify(child, wire.subagent("started", parent, child))

    @rule(session=names, lost=st.sampled_from([False, False, False, True]))
    def speak(self, session, lost):
        self.serial += 1
        frame = wire.said(session, "x" * 400 if lost else str(self.serial))
        self.notify(session, frame, ProtocolError if lost else None)

    def notify(self, session, frame, error=None):
        for expected in self.listeners(session):
            expected.append(error or frame[:-1])
        self.feed(frame)

    @rule(line=junk_lines())
    def junk(self, line):
        self.feed(line)

    @rule(id=st.integers(1, 2), respond=st.booleans())
    def peer_asks(self, id, respond):
        self.feed(wire.frame(id=id, method="ask"))
        is_new = not self.closed and id not in self.owed
        assert [request.id for request in self.dispatcher.requests] == [id] * is_new
        self.dispatcher.requests.clear()
        self.owed += [id] * is_new
        if respond and not self.closed:
            self.dispatcher.connection.respond(self.owed.pop(), "ok")
            assert len(wire.sent(self.dispatcher.connection)) == 1

    @precondition(lambda self: self.serial > 4)
    @rule(orderly=st.booleans())
    def end(self, orderly):
        self.close(TransportClosedError if orderly else ProtocolError)
        if orderly:
            self.dispatcher.close(TransportClosedError("gone"))
        else:
            self.feed(b'{"jsonrpc":"2.0",whose?\n')

    @invariant()
    def each_request_has_its_own_first_outcome(self):
        events = self.dispatcher.events_received()
        self.settled.update(event.subject for event in events if isinstance(event, Ready))
        for reply in self.replies:
            assert self.settled[reply] == (reply in self.outcomes)
            if reply.done:
                assert (type(reply.error) if reply.error else reply.result()) == self.outcomes[
                    reply
                ]
        waiting = {reply.id for reply in self.replies if not reply.done}
        assert set(self.dispatcher._replies) == set(self.dispatcher.connection._awaited) == waiting

    def check_feed(self, feed):
        _, expected = self.feeds.pop(feed)
        for item in expected:
            if isinstance(item, type):
                assert type(error_of(feed)) is item
                return
            assert feed.take().frame == item
        assert feed.take() is None

    def teardown(self):
        while self.feeds:
            self.unsubscribe()
        assert not (self.dispatcher.router._feeds or self.dispatcher.router._keys)


def test_requests_and_subscribers_get_what_the_model_says():
    run_state_machine_as_test(Requests, settings=settings(stateful_step_count=30))
