"""The runtime's calls into Python: tools, and the hooks around them."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import msgspec

from ..._errors import ProtocolError, ToolError
from .._agenda import Steps
from .._events import payloads
from .._json import as_json, loads
from .._wire import RequestId
from . import _foreign
from ._mandate import Call, Dropped, Mandate
from ._options import Options
from ._prompt import content_blocks
from ._result import Failure, TurnError
from ._tools import OUTPUT_TOOL
from ._tree import Tree

_REFUSED = "The application refused this call."
_SHORT_WORD = re.compile(r"(?<![\w-])[A-Za-z]{1,7}(?![\w-])")


class Answer(payloads.Payload, omit_defaults=True):
    ok: bool
    text: str
    concludes: bool = False
    content: list[dict[str, str]] | None = None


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
    blocks = value if isinstance(value, list | tuple) else [value]
    try:
        if any(map(_is_image, blocks)):
            return Answer(True, "", content=content_blocks(blocks))
        _foreign.fill_defaults(value)
        return Answer(True, as_json(msgspec.to_builtins(value, enc_hook=_foreign.encode)))
    except (TypeError, ValueError, RecursionError) as error:
        raise TypeError(f"tool {call.name!r} returned what is not JSON: {error}") from None


def _is_image(value: object) -> bool:
    return isinstance(value, Mapping) and value.keys() == {"type", "data", "mimeType"}


def _replacement(call: Call, value: Any) -> Answer:
    if not isinstance(value, str):
        raise TypeError(f"after_tool must return a string, not {type(value).__name__}")
    call.result = value  # For the next hook.
    return Answer(True, value)


def _verdict(call: Call, value: Any) -> Answer:
    if not isinstance(value, bool):
        raise TypeError(f"{call.kind} must return True or False, not {type(value).__name__}")
    return Answer(value, "" if value else _REFUSED)


_KINDS = {
    "tool": _Kind(
        lambda options, call: [options.tools[call.name]] if call.name in options.tools else [],
        lambda tool, call: tool.bind(call.arguments),
        _result,
    ),
    "before_tool": _Kind(
        lambda options, call: options.before_tool,
        lambda hook, call: partial(hook, call.name, _arguments(call)),
        _verdict,
    ),
    "after_tool": _Kind(
        lambda options, call: options.after_tool,
        lambda hook, call: partial(hook, call.name, _arguments(call), call.result),
        _replacement,
    ),
    "approve": _Kind(
        lambda options, call: options.approve,
        lambda hook, call: partial(hook, call.name, _arguments(call), call.reason),
        _verdict,
    ),
}


def serve_call(id: RequestId, call: Call, mandate: Mandate, tree: Tree) -> Steps[None]:
    what = f"{call.kind} {call.name!r}"

    def respond(answer: Answer) -> None:
        if not answer.ok or call.kind == "failure":
            answer.text = _without_secrets(tree.link.launch.redact, answer.text)
        # File names that are not UTF-8 come from os.listdir with lone surrogates.
        answer.text = answer.text.encode(errors="replace").decode()
        try:
            tree.link.connection.respond(id, answer)
        except ValueError as error:
            raise ValueError(f"{what} returned too much: {error}") from None

    try:
        if call.kind == "failure":
            return respond(Answer(True, call.result))
        if not (tree.stops or tree.link.error):
            if call.kind == "step":
                return respond((yield from _admit_step(mandate, tree)))
            return respond((yield from _answer(call, mandate)))
    except Dropped:
        pass
    except Exception as error:
        # A run that a tool started has spent this run's budget too.
        is_spent = isinstance(error, TurnError) and error.code == "BUDGET"
        shortfall = is_spent and mandate.meter.shortfall()
        if isinstance(error, TurnError):
            error.add_note(f"This error and its result are those of a run that {what} started.")
        tree.abort(Failure("BUDGET", shortfall) if shortfall else error, what)
    # An answer before the agent has stopped would let the model take another step.
    while tree.stops:
        with suppress(Dropped):
            yield (tree.changed,)
    return respond(Answer(False, "The call was cancelled."))


def _without_secrets(redact: Callable[[str], str], text: str) -> str:
    """A placeholder key such as "local" is no reason to hide /usr/local from the model."""
    if (clean := redact(text)) == text:
        return text
    redact_word = cache(redact)
    return text if clean == _SHORT_WORD.sub(lambda word: redact_word(word[0]), text) else clean


def _admit_step(mandate: Mandate, tree: Tree) -> Steps[Answer]:
    if (shortfall := mandate.meter.shortfall()) is None:
        mandate.meter.start_request()
        return Answer(True, "")
    if mandate.run:
        yield from mandate.meter.let_requests_end(tree.link.timeouts.grace)
    if mandate.run:
        raise Failure("BUDGET", shortfall)
    return Answer(False, shortfall)  # What a run left going ends quietly.


def _answer(call: Call, mandate: Mandate) -> Steps[Answer]:
    answer = Answer(False, f"The tool {call.name} is not available.")
    try:
        if call.name == OUTPUT_TOOL and mandate.submit and call.session_id == mandate.root_id:
            if call.kind != "tool":
                return Answer(True, call.result)
            yield from mandate.submit(call.arguments)
            return Answer(True, "Accepted.", concludes=True)
        if call.name == OUTPUT_TOOL and call.kind == "tool":  # It stays listed for later runs.
            return Answer(False, f"{answer.text} Give your answer as text this time.")
        if call.kind == "tool" and call.name in mandate.options.subagents:
            prompt = _arguments(call).get("prompt")
            if not isinstance(prompt, str) or not prompt.strip():
                raise ToolError("Invalid arguments: `prompt` must hold the task.")
            return Answer(True, (yield from mandate.delegate(mandate, call, prompt)))
        if (kind := _KINDS.get(call.kind)) is None:
            return answer
        for function in kind.functions(mandate.options, call):
            bind, read = partial(kind.bind, function, call), partial(kind.read, call)
            if not (answer := (yield from mandate.ask(call, bind, read))).ok:
                break
    except ToolError as error:
        return Answer(False, str(error) or _REFUSED)
    return answer
