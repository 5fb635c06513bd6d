"""Takes what the bridge says unasked to the part of the core that answers it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from ..._errors import ProtocolError
from .._agenda import Chore, Steps, Task
from .._events import Burst, Notification, Usage, local_event, payloads, read_data
from .._heal import HealService, Rules
from .._requests import RequestPolicy
from .._wire import Request, RequestId, State
from ._calls import serve_call
from ._forest import Forest
from ._mandate import Call, Dropped, Mandate


class Abort(payloads.Payload):
    token: int


class BridgeListener:
    def __init__(self, forest: Forest, heal_rules: Callable[[], Rules]) -> None:
        self._forest = forest
        self._link = forest.link
        self._heal_rules = heal_rules
        self._heal = HealService()
        self._requests = RequestPolicy()
        self._calls: dict[int, Task[None]] = {}

    def listen(self) -> Steps[None]:
        link = self._link
        while link.connection.state is not State.CLOSED:
            if not link.from_bridge:
                yield link.bridge_spoke, link.changed
                continue
            message = link.from_bridge.popleft()
            try:
                self._take(message)
            except (msgspec.ValidationError, ProtocolError) as error:
                if isinstance(message, Request):
                    link.connection.respond_error(message.id, -32602, str(error))
        for call in self._calls.values():
            call.fail(Dropped())

    def _take(self, message: Request | Notification) -> None:
        match message:
            case Request(method="trio/call"):
                call = msgspec.convert(message.params, Call)
                mandate = self._link.mandates.get(call.run)
                if mandate is None or call.token in self._calls:
                    raise ProtocolError("the call belongs to no run that may still call")
                Chore(self._link.agenda, self._serve_call(message.id, call, mandate))
            case Notification(method="trio/abort"):
                if task := self._calls.get(msgspec.convert(message.params, Abort).token):
                    task.fail(Dropped())
            case Notification(type="trio/request"):
                spending = read_data(message.frame, payloads.Spending)
                if mandate := self._link.mandates.get(spending.run):
                    mandate.meter.end_request(spending.usage or Usage())
            case Request(method="trio/heal/match"):
                Chore(self._link.agenda, self._match_rules(message))
            case _ if message.method.startswith("trio/heal/"):
                self._serve_heal(message)
            case _ if message.method.startswith("trio/request/"):
                answer = self._requests.handle(message.method, message.params)
                if isinstance(answer, dict) and "message" in answer:
                    # It is stored, and whoever reads the session later may not know this key.
                    answer["message"] = self._link.launch.redact(answer["message"])
                self._respond(message, answer)
            case Request():
                raise ProtocolError(f"unknown method {message.method}")

    def _serve_call(self, id: RequestId, call: Call, mandate: Mandate) -> Steps[None]:
        with self._forest.using(mandate.root_id or self._forest.root_of(call.session_id)) as tree:
            task = Task(self._link.agenda, serve_call(id, call, mandate, tree), public=False)
            self._calls[call.token] = tree.calls[call.token] = task
            yield from task
            del self._calls[call.token], tree.calls[call.token]

    def _match_rules(self, request: Request) -> Steps[None]:
        rules = self._heal_rules()
        if callable(rules):
            read = rules
            with suppress(Exception):  # The last good rules stay.
                call = Call("heal", "", "rules")
                self._heal.rules = yield from self._link.defaults.ask(call, lambda: read)
        else:
            self._heal.rules = rules
        self._serve_heal(request)

    def _serve_heal(self, message: Request | Notification) -> None:
        self._respond(message, self._heal.handle(message.method, message.params))
        for report in self._heal.take_reports():
            data: dict[str, Any] = {"provider": report.provider, "model": report.model}
            if report.healed:
                type = "trio/healed"
                data |= {"evidence": report.evidence or "", "repairs": report.repairs}
            else:
                type, rule = "trio/heal-refused", msgspec.to_builtins(report.suggestion)
                data |= {"advice": report.advice(), "code": report.code or "", "rule": rule}
            self._link.router.route(Burst.of(local_event(report.session_id, type, data)))

    def _respond(self, message: Request | Notification, answer: Any) -> None:
        if isinstance(message, Request):
            self._link.connection.respond(message.id, answer)
