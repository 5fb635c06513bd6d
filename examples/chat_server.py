"""A chat back end: streamed replies, stop, approvals, regenerate and a list of titles.

    pip install fastapi uvicorn
    uvicorn examples.chat_server:app      # or: hypercorn -k trio examples.chat_server:app
    curl -N localhost:8000/chats/demo/messages --json '{"text": "Refund order 7."}'

A reply is a stream of JSON lines. There is no login, so anyone who can connect sees every chat.
"""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Annotated, Any

import anyio
import sniffio
from fastapi import Body, FastAPI, HTTPException, Path
from fastapi.responses import StreamingResponse

import dsh_trio

ChatId = Annotated[str, Path(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]
Line = dict[str, Any]


@dataclass
class Approval:
    answered: anyio.Event = field(default_factory=anyio.Event)
    allowed: bool = False


@dataclass
class Reply:
    """A reply in progress, which later requests can stop or give approvals to."""

    run: Any = None
    approvals: dict[str, Approval] = field(default_factory=dict)

    async def before_tool(self, name: str, arguments: dict[str, Any]) -> bool:
        approval = self.approvals.setdefault(dsh_trio.current_call().call_id, Approval())
        await approval.answered.wait()
        return approval.allowed


replies: dict[str, Reply] = {}


def refund(order: int) -> str:
    """Refund an order."""
    return f"Order {order} is refunded."


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    # This line is all that differs between the two event loops.
    api: Any = dsh_trio if sniffio.current_async_library() == "trio" else dsh_trio.asyncio
    async with api.open_harness(builtin_tools=[], tools=[refund], instructions="none") as harness:
        app.state.harness = harness
        yield


app = FastAPI(lifespan=lifespan)


class JsonLines(StreamingResponse):
    def __init__(self, lines: AsyncGenerator[Line]) -> None:
        self.lines = lines
        super().__init__(self, media_type="application/x-ndjson")

    def __aiter__(self) -> JsonLines:
        return self

    async def __anext__(self) -> str:
        return json.dumps(await anext(self.lines)) + "\n"

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        async def send_unless_gone(message: Any) -> None:
            with suppress(OSError):
                await send(message)

        # From ASGI 2.4 on, Starlette notices that a client has left only when it next sends.
        scope = scope | {"asgi": {"spec_version": "2.3"}}
        # When a slow client leaves, Starlette drops the generator without closing it, and the
        # agent would go on until the garbage collector came by.
        async with aclosing(self.lines):
            await super().__call__(scope, receive, send_unless_gone)


async def reply_to(chat: str, text: str) -> AsyncGenerator[Line]:
    reply = Reply()
    if replies.setdefault(chat, reply) is not reply:
        yield {"error": "this chat is still replying"}
        return
    try:
        # Leaving these blocks, as on a disconnect, stops the agent and frees the session.
        async with (
            app.state.harness.session(chat, before_tool=reply.before_tool) as session,
            session.stream(text) as reply.run,
        ):
            yield {"chat": chat}
            async for event in reply.run:
                match event:
                    case dsh_trio.TextDelta():
                        yield {"text": event.text}
                    case dsh_trio.AttemptDiscarded():
                        yield {"discard": True}  # The text so far will come again.
                    case dsh_trio.ToolCall(call_id=id):
                        reply.approvals.setdefault(id, Approval())
                        yield {"approve": id, "tool": event.name, "arguments": event.arguments}
            last = {"done": (await reply.run.wait()).final_response}
    except dsh_trio.HarnessError as error:
        is_stopped = isinstance(error, dsh_trio.TurnError) and error.code == "CANCELLED"
        last = {"stopped": True} if is_stopped else {"error": str(error)}
    finally:
        del replies[chat]
    yield last


@app.post("/chats/{chat}/messages")
async def send(chat: ChatId, text: Annotated[str, Body(embed=True, pattern=r"\S")]) -> JsonLines:
    return JsonLines(reply_to(chat, text))


@app.post("/chats/{chat}/stop", status_code=204)
async def stop(chat: ChatId) -> None:
    if not (chat in replies and replies[chat].run):
        raise HTTPException(404, "this chat is not replying")
    replies[chat].run.cancel()


@app.post("/chats/{chat}/approvals/{id}", status_code=204)
async def approve(chat: ChatId, id: str, allow: Annotated[bool, Body(embed=True)]) -> None:
    approval = replies[chat].approvals.get(id) if chat in replies else None
    if approval is None or approval.answered.is_set():
        raise HTTPException(404, "no such call is waiting")
    approval.allowed = allow
    approval.answered.set()


@app.post("/chats/{chat}/regenerate")
async def regenerate(chat: ChatId) -> JsonLines:
    """Answer the last message again, in a new chat that the first line names."""
    async with app.state.harness.session(chat) as session:
        try:
            history = await session.history()
        except dsh_trio.SessionNotFoundError:
            history = []
        asked = [e for e in history if isinstance(e, dsh_trio.UserMessage) and e.source == "user"]
        if not asked:
            raise HTTPException(404, "this chat has no message")
        fork = await session.fork(before=asked[-1].seq)
    return JsonLines(reply_to(fork.id, asked[-1].text))


@app.get("/chats")
async def chats() -> list[Line]:
    """The runtime takes a chat's title from its first message."""
    return [{"id": info.id, "title": info.title} for info in await app.state.harness.sessions()]
