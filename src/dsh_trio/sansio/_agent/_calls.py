"""The runtime's calls into Python: tools, and the hooks around them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NamedTuple

import msgspec

from ..._errors import ProtocolError, ToolError
from .._agenda import Steps
from .._events import payloads
from .._json import as_json, loads
from .._wire import RequestId
from . import _foreign
from ._mandate import Dropped, Mandate
from ._options import Options
from ._tools import OUTPUT_TOOL, Tool
from ._tree import Tree

_REFUSED = "The application refused this call."


class Call(payloads.Payload):
    """The params of `trio/call`."""

    kind: Literal["tool", "approve", "before_tool"]
    run: int
    token: int
    session_id: str
    name: str = ""
    arguments: str = "{}"
    reason: str = ""


class Answer(payloads.Payload, omit_defaults=True):
    ok: bool
    text: str
    concludes: bool = False


class _Kind(NamedTuple):
    """Each of `functions` is called in turn, until one refuses.

    Raising ToolError refuses too. Any other exception stops the agent, and nothing is answered.
    """

    functions: Callable[[Options, Call], Sequence[Any]]
    bind: Callable[[Any, Call], Callable[[], Any]]
    read: Callable[[Call, Any], Answer]


def _arguments(call: Call) -> dict[str, Any]:
    try:
        arguments: dict[str, Any] = loads(call.arguments.encode(), dict[str, Any])
    except ProtocolError:
        raise ToolError("Invalid arguments: expected a JSON object.") from None
    return arguments


def _result(call: Call, value: Any) -> Answer:
    if isinstance(value, str):
        return Answer(True, value)
    try:
        return Answer(True, as_json(msgspec.to_builtins(value, enc_hook=_foreign.encode)))
    except (TypeError, ValueError, RecursionError) as error:
        raise TypeError(f"tool {call.name!r} returned what is not JSON: {error}") from None


def _verdict(call: Call, value: Any) -> Answer:
    if not isinstance(value, bool):
        raise TypeError(f"{call.kind} must return True or False, not {type(value).__name__}")
    return Answer(value, "" if value else _REFUSED)


_KINDS = {
    "tool": _Kind(
        lambda options, call: [options.tools[call.name]] if call.name in options.tools else [],
        lambda tool, call: Tool.bind(tool, call.arguments),
        _result,
    ),
    "before_tool": _Kind(
        lambda options, call: options.before_tool,
        lambda hook, call: partial(hook, call.name, _arguments(call)),
        _verdict,
    ),
    "approve": _Kind(
        lambda options, call: options.approve,
        lambda hook, call: partial(hook, call.name, _arguments(call), call.reason),
        _verdict,
    ),
}


def serve_call(id: RequestId, call: Call, mandate: Mandate, tree: Tree) -> Steps[None]:
    def respond(answer: Answer) -> None:
        # File names that are not UTF-8 come from os.listdir with lone surrogates.
        answer.text = answer.text.encode(errors="replace").decode()
        try:
            tree.link.connection.respond(id, answer)
        except ValueError as error:
            raise ValueError(f"{what} returned too much: {error}") from None

    what = f"{call.kind} {call.name!r}"
    try:
        if not (tree.stops or tree.link.error):
            return respond((yield from _answer(call, mandate)))
    except Dropped:
        pass
    except Exception as error:
        tree.abort(error, what)
    # An answer before the agent has stopped would let the model take another step.
    while tree.stops:
        with suppress(Dropped):
            yield (tree.changed,)
    return respond(Answer(False, "The call was cancelled."))


def _answer(call: Call, mandate: Mandate) -> Steps[Answer]:
    kind, answer = _KINDS[call.kind], Answer(False, f"The tool {call.name} is not available.")
    try:
        if call.name == OUTPUT_TOOL and mandate.submit and call.session_id == mandate.root_id:
            if call.kind != "tool":
                return Answer(True, "")
            yield from mandate.submit(call.arguments)
            return Answer(True, "Accepted.", concludes=True)
        for function in kind.functions(mandate.options, call):
            bind, read = partial(kind.bind, function, call), partial(kind.read, call)
            answer = yield from mandate.ask(
                call.kind, call.name, call.session_id, bind, read, may_block=True
            )
            if not answer.ok:
                break
    except ToolError as error:
        return Answer(False, str(error) or _REFUSED)
    return answer
