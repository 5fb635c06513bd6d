"""Generated conversations of damaged replies, on the real runtime. `nox -s replies` runs 2,000."""

import os
import re
from collections import Counter

import pytest
import trio
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from dsh_trio import HealRule, TurnError, open_harness
from dsh_trio.testing import Call, Reply
from dsh_trio.testing.strategies import damaged_replies
from tests.heal_routes import ROUTES, route_options

CONVERSATIONS = int(os.environ.get("CONVERSATIONS", "48"))
SEED = int(os.environ.get("CONVERSATIONS_SEED", "0"))
AT_ONCE = 16

HAS_A_REASON = ("complete", "unterminated-frame", "stop-reason", "half-frame")
NEVER_USABLE = ("broken-arguments", "only-", "leaked-call", "error-")
CAUSES = re.compile(
    "was refused|Scripted failure|plain JSON|stop reason|stopped before|was not healed"
    "|stream ended (before|without)|terminated|transport failed|invalid JSON|Could not parse"
    "|Connection error|connection",
    re.IGNORECASE,
)
notes = st.text(max_size=6) | st.sampled_from(['"}', "\\", "🌍", "\n\n", "{}"])
calls = notes.map(lambda note: Call("record", {"note": note}))


def generate(count, salt):
    found = []

    @seed(f"{SEED} {salt}")
    @settings(
        max_examples=count,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.lists(damaged_replies(calls), min_size=2, max_size=4))
    def collect(replies):
        found.append(replies)

    collect()
    return found


def is_usable(reply):
    """Whether the bytes show all that the model meant, and that it had finished."""
    is_spoilt = (reply.damage or "").startswith(NEVER_USABLE)
    return reply.ending in HAS_A_REASON and not (is_spoilt or reply.stop_reason)


def well_formed(text):
    return "".join(text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class Conversation:
    """The model sends its damaged replies, and healthy ones after them."""

    def __init__(self, name, replies):
        self.name, self.waiting = name, list(replies)
        self.sent, self.ran = [], Counter()

    def answer(self):
        self.sent.append(self.waiting.pop(0) if self.waiting else Reply(f"Whole {self.name}."))
        return self.sent[-1]

    async def record(self, note: str = "the default") -> str:
        self.ran[note] += 1
        return "Recorded."

    async def turn(self, harness):
        """Return whether it gave an answer."""
        try:
            result = await harness.session(self.name, tools=[self.record]).run(self.name)
        except TurnError as error:
            assert CAUSES.search(str(error)), (str(error), self.sent)
            result = None
        else:
            last = self.sent[-1]
            assert is_usable(last), self.sent
            assert not last.calls, self.sent
            assert result.final_response == well_formed(last.text), self.sent
            assert result.finish_reason == "completed", self.sent
        usable = filter(is_usable, self.sent)
        written = Counter(call.arguments["note"] for reply in usable for call in reply.calls)
        assert self.ran <= written, self.sent
        return result is not None

    async def play(self, harness):
        while self.waiting:
            await self.turn(harness)
        await self.go_on(harness)

    async def go_on(self, harness):
        assert await self.turn(harness), self.sent


async def each(conversations, step, harness):
    limit = trio.CapacityLimiter(AT_ONCE)

    async def one(conversation):
        async with limit:
            await step(conversation, harness)

    async with trio.open_nursery() as nursery:
        for conversation in conversations:
            nursery.start_soon(one, conversation)


@pytest.mark.timeout(120 + CONVERSATIONS)
@pytest.mark.parametrize("route", ROUTES)
async def test_no_damaged_reply_becomes_an_action_an_answer_or_history(
    gateway, options, tmp_path, route
):
    count = CONVERSATIONS // len(ROUTES)
    conversations = [Conversation(f"c{n}", each) for n, each in enumerate(generate(count, route))]
    assert len(conversations) == count

    def script(request):
        gateway.requests.clear()
        conversation = conversations[int(request.user_texts[0][1:])]
        meant = {well_formed(reply.text) for reply in conversation.sent if is_usable(reply)}
        for text in request.assistant_texts:
            assert any(text in whole or text == whole.replace("\ufffd", "") for whole in meant), (
                text,
                conversation.sent,
            )
        return conversation.answer()

    gateway.script = script
    options = route_options(gateway, options, tmp_path, route)
    async with open_harness(**options) as harness:
        await each(conversations[::2], Conversation.play, harness)
        harness.set_heal_rules([HealRule("*")])
        await each(conversations[1::2], Conversation.play, harness)
    async with open_harness(**options) as harness:
        await each(conversations, Conversation.go_on, harness)
