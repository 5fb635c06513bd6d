"""Every call of the low-level client, over memory streams and on the mock clock."""

import errno
import json
import math
from contextlib import asynccontextmanager

import pytest
import trio
from trio.testing import lockstep_stream_pair, memory_stream_pair, wait_all_tasks_blocked

import dsh_trio
from dsh_trio import RequestTimeoutError, TransportClosedError, open_client


class Peer:
    """The runtime's end of the stream."""

    def __init__(self, stream):
        self.stream, self._buffer = stream, b""

    async def receive(self):
        while b"\n" not in self._buffer:
            data = await self.stream.receive_some()
            assert data, "the client closed the stream"
            self._buffer += data
        line, self._buffer = self._buffer.split(b"\n", 1)
        frame = json.loads(line)
        assert frame.pop("jsonrpc") == "2.0"
        return frame

    async def send(self, **frame):
        await self.stream.send_all(json.dumps({"jsonrpc": "2.0", **frame}).encode() + b"\n")

    async def status(self, session_id, status="idle"):
        await self.send(method="session.status", params={"sessionId": session_id, "status": status})

    async def serve(self, call, *, after=0, **reply):
        """Await `call` and answer its request. Return that request, and the result or error."""
        outcome = []

        async def caller():
            try:
                outcome.append(await call)
            except dsh_trio.HarnessError as error:
                outcome.append(error)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(caller)
            request = await self.receive()
            await trio.sleep(after)
            await self.send(id=request.pop("id"), **reply)
        return request, outcome[0]


@asynccontextmanager
async def connected(pair=memory_stream_pair, **options):
    ours, theirs = pair()
    async with open_client(ours, **options) as client:
        yield client, Peer(theirs)


async def take(subscription, count):
    return [(await anext(subscription)).session_id for _ in range(count)]


async def test_request(autojump_clock):
    async with connected() as (client, peer):
        seen = await peer.serve(client.request("a", {"x": "é"}), result=[1])
        assert seen == ({"method": "a", "params": {"x": "é"}}, [1])
        assert await peer.serve(client.request("b")) == ({"method": "b"}, None)
        _, error = await peer.serve(
            client.request("c"), error={"code": 5, "message": "m", "data": 1}
        )
        assert (type(error), error.code, error.message, error.data) == (
            dsh_trio.JsonRpcError,
            5,
            "m",
            1,
        )


async def test_replies_in_any_order_reach_their_own_callers(autojump_clock):
    results = {}

    async def call(number):
        results[number] = await client.request("echo", number)

    async with connected() as (client, peer), trio.open_nursery() as nursery:
        for number in range(20):
            nursery.start_soon(call, number)
        for request in reversed([await peer.receive() for _ in range(20)]):
            await peer.send(id=request["id"], result=request["params"])
            await peer.send(id=request["id"], result="a duplicate")
    assert results == {number: number for number in range(20)}


@pytest.mark.parametrize(
    ("options", "timeout", "seconds"),
    [({}, None, 300), *(({"request_timeout": 5}, t, t or 5) for t in (None, 2, 9))],
)
async def test_a_timeout_fails_one_request_and_its_late_reply_is_dropped(
    autojump_clock, options, timeout, seconds
):
    async with connected(**options) as (client, peer):
        with pytest.raises(RequestTimeoutError, match=f"slow within {seconds} s"):
            await client.request("slow", timeout=timeout)
        assert trio.current_time() == seconds
        await peer.send(id=(await peer.receive())["id"], result="late")
        assert (await peer.serve(client.request("next"), result="own"))[1] == "own"


@pytest.mark.parametrize(("default", "timeout"), [(math.inf, None), (5, math.inf)])
async def test_no_timeout(autojump_clock, default, timeout):
    async with connected(request_timeout=default) as (client, peer):
        _, result = await peer.serve(client.request("slow", timeout=timeout), after=1e6, result=1)
    assert result == 1


async def test_a_request_cancelled_in_mid_write_is_still_sent_whole(autojump_clock):
    async with connected(lockstep_stream_pair) as (client, peer):
        with trio.move_on_after(1):
            await client.request("big", "x" * 200_000)
        with trio.move_on_after(1) as scope:
            await client.notify("behind")
        assert scope.cancelled_caught
        assert (await peer.receive())["params"] == "x" * 200_000
        assert await peer.receive() == {"method": "behind"}


async def test_a_call_that_is_cancelled_already_sends_nothing(autojump_clock):
    async with connected() as (client, peer):
        await peer.send(id=1, method="ask")
        await client.next_request()
        for call in (
            client.request("a"),
            client.notify("b"),
            client.initialize(),
            client.session_prompt("s", "c"),
            client.respond(1),
            client.respond_error(1, 0, "d"),
        ):
            with trio.CancelScope() as scope:
                scope.cancel()
                await call
            assert scope.cancelled_caught
        await client.notify("first", [1])
        assert await peer.receive() == {"method": "first", "params": [1]}


async def test_bad_arguments_raise_before_anything_is_sent(autojump_clock):
    async with connected() as (client, peer):
        for kind, text, call in (
            (TypeError, "method", client.request(5)),
            (ValueError, "JSON", client.request("a", math.nan)),
            (TypeError, "object", client.notify("a", object())),
            (ValueError, "timeout", client.request("a", timeout=0)),
            (TypeError, "timeout", client.request("a", timeout="1")),
            (ValueError, "max_tokens", client.initialize(max_tokens=-1)),
            (ValueError, "ASCII", client.session_prompt("é", "Hi.")),
            (ValueError, "empty", client.session_prompt("s", " ")),
            (ValueError, "never received", client.respond(1)),
        ):
            with pytest.raises(kind, match=text):
                await call
        await client.notify("first")
        assert await peer.receive() == {"method": "first"}
    with pytest.raises(ValueError, match="request_timeout"):
        async with connected(request_timeout=-1):
            pass


async def test_initialize(autojump_clock, tmp_path):
    async with connected() as (client, peer):
        request, result = await peer.serve(client.initialize(cwd=tmp_path), result={"a": 1})
        defaults = {"provider": "deepseek-official", "model": "deepseek-v4-flash"}
        assert request == {"method": "initialize", "params": {"cwd": str(tmp_path), **defaults}}
        assert result == {"a": 1}
        route = {"cwd": str(tmp_path), "provider": "p", "model": "m"}
        call = client.initialize(**route, reasoning_effort="high", max_tokens=9)
        request, _ = await peer.serve(call)
        assert request["params"] == {**route, "reasoningEffort": "high", "maxTokens": 9}


async def test_session_prompt(autojump_clock):
    async with connected() as (client, peer):
        request, id = await peer.serve(client.session_prompt("s", "Hi."), result={"messageId": "m"})
        params = {"sessionId": "s", "contentBlocks": [{"type": "text", "text": "Hi."}]}
        assert (request, id) == ({"method": "session/prompt", "params": params}, "m")
        _, error = await peer.serve(client.session_prompt("s", "Hi."), result={})
        assert isinstance(error, dsh_trio.ProtocolError)
        assert "messageId" in str(error)


async def test_the_peers_requests_queue_and_are_answered_once(autojump_clock):
    async with connected() as (client, peer):
        await peer.send(id="a", method="one", params={"x": 1})
        await peer.send(id=7, method="two")
        await trio.sleep(1000)
        first, second = await client.next_request(), await client.next_request()
        assert (first.id, first.method, first.params) == ("a", "one", {"x": 1})
        await client.respond_error(second.id, -1, "No.", {"why": 1})
        await client.respond(first.id, "yes")
        error = {"code": -1, "message": "No.", "data": {"why": 1}}
        assert await peer.receive() == {"id": 7, "error": error}
        assert await peer.receive() == {"id": "a", "result": "yes"}
        with pytest.raises(ValueError, match="answered already"):
            await client.respond("a")


async def test_each_request_or_notification_goes_to_one_of_several_waiters(autojump_clock):
    got = []

    async def wait(call):
        got.append((await call()).method)

    async with connected() as (client, peer), trio.open_nursery() as nursery:
        for call in [client.next_request, client.next_notification] * 2:
            with trio.move_on_after(1):
                await call()  # A waiter that gave up takes nothing with it.
            nursery.start_soon(wait, call)
        for number in range(2):
            await wait_all_tasks_blocked()
            await peer.send(id=number, method=f"request {number}")
            await peer.send(method=f"note {number}")
    assert sorted(got) == ["note 0", "note 1", "request 0", "request 1"]


async def test_subscriptions_and_what_they_leave_unmatched(autojump_clock):
    async with connected() as (client, peer):
        with client.subscribe("root") as own, client.subscribe_session_tree("root") as tree:
            for parent, child in ("root", "child"), ("child", "grandchild"):
                params = {"parentSessionId": parent, "childSessionId": child}
                await peer.send(method="subagent.started", params=params)
            for session_id in "grandchild", "stranger", "root":
                await peer.status(session_id)
            assert await take(tree, 4) == ["child", "grandchild", "grandchild", "root"]
            assert await take(own, 1) == ["root"]
        assert [event async for event in own] == []
        async with client.subscribe() as everything:
            await peer.status("anyone")
            await peer.send(method="news")
            assert await take(everything, 2) == ["anyone", None]
        await peer.status("root", "running")
        unmatched = [await client.next_notification() for _ in range(2)]
        assert [(e.session_id, e.status) for e in unmatched] == [
            ("stranger", "idle"),
            ("root", "running"),
        ]


async def test_a_subscriber_that_never_reads_fails_alone(autojump_clock):
    async with connected() as (client, peer):
        with client.subscribe() as slow, client.subscribe() as quick:
            for _ in range(10):
                await peer.send(method="big", params={"text": "x" * (8 << 20)})
                assert (await anext(quick)).type == "big"
            with pytest.raises(dsh_trio.SlowConsumerError):
                await anext(slow)


async def test_the_end_of_the_stream_fails_every_waiter_and_every_later_call(autojump_clock):
    async def fails(call, *args):
        with pytest.raises(TransportClosedError, match="closed the connection") as caught:
            await call(*args)
        assert caught.value.__cause__ is None

    async with connected() as (client, peer):
        subscription = client.subscribe("s")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(fails, client.request, "a")
            nursery.start_soon(fails, client.next_request)
            nursery.start_soon(fails, client.next_notification)
            await peer.receive()
            await peer.status("s")
            await peer.stream.send_eof()
        assert await take(subscription, 1) == ["s"]
        await fails(anext, subscription)
        await fails(client.request, "b")
        await fails(client.notify, "c")
        await fails(client.respond, 1)
        await fails(client.respond_error, 1, 0, "d")
        with pytest.raises(TransportClosedError):
            client.subscribe()


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("side", ["read", "write"])
async def test_an_os_error_is_the_cause(autojump_clock, side, wrapped):
    cause = OSError(errno.EIO, "Input/output error")

    async def fail():
        await trio.sleep(1)
        if wrapped:
            raise trio.BrokenResourceError from cause
        raise cause

    ours, _ = memory_stream_pair()
    if side == "read":
        ours.receive_stream.receive_some_hook = fail
    else:
        ours.send_stream.send_all_hook = fail
    async with open_client(ours) as client:
        with pytest.raises(TransportClosedError) as caught:
            await client.request("a")
    assert caught.value.__cause__ is cause


async def test_a_cancelled_body_can_say_goodbye_and_the_stream_is_closed(autojump_clock):
    with trio.move_on_after(1):
        async with connected() as (client, peer):
            try:
                await trio.sleep_forever()
            finally:
                with trio.CancelScope(shield=True):
                    assert (await peer.serve(client.request("shutdown"), result={}))[1] == {}
    assert await peer.stream.receive_some() == b""
    with pytest.raises(TransportClosedError, match="client is closed"):
        await client.request("late")


async def test_the_bodys_exception_leaves_as_itself(autojump_clock):
    with pytest.raises(KeyError, match="mine"):
        async with connected():
            raise KeyError("mine")
