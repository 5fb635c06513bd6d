"""The runtime's calls into Python: tools, approvals and the gate before each tool."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from ..._errors import ProtocolError, ToolError
from .._json import as_json, loads
from .._pending import Pending
from .._wire import Request
from . import _foreign
from ._tools import OUTPUT_TOOL, Tool

if TYPE_CHECKING:
    from .._wire import Dispatcher
    from ._tree import Tree

Kind = Literal["tool", "approve", "before_tool"]
Approve = Callable[[str, Any, str], Any]
BeforeTool = Callable[[str, Any], Any]

_REFUSED = "The application refused this call."


class Call(msgspec.Struct, rename="camel"):
    """The params of `trio/call`."""

    kind: Kind
    token: int
    session_id: str
    name: str
    arguments: str
    reason: str = ""


class Job:
    """The driver calls `function(*args, **kwargs)`, then `finish` or `fail`.

    Once `over` is done the runtime no longer wants an answer: cancel the call.
    """

    def __init__(
        self,
        call: Call,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        over: Pending[None],
        answer: Callable[[bool, str], None],
        abort: Callable[[Exception], None],
    ) -> None:
        self.kind = call.kind
        self.name = call.name
        self.session_id = call.session_id
        self.function = function
        self.args = args
        self.kwargs = kwargs
        self.over = over
        self._answer = answer
        self._abort = abort

    def finish(self, value: Any) -> None:
        """Raises TypeError or ValueError for a value that cannot be sent; pass that to `fail`."""
        if self.kind == "tool":
            self._answer(True, value if isinstance(value, str) else self._as_json(value))
        elif isinstance(value, bool):
            self._answer(value, "" if value else _REFUSED)
        else:
            raise TypeError(f"{self.kind} must return True or False, not {type(value).__name__}")

    def fail(self, error: Exception) -> None:
        """A ToolError goes to the model. Anything else stops the agent, and fails its run."""
        if isinstance(error, ToolError):
            self._answer(False, str(error) or _REFUSED)
        elif not self.over.done:
            self._abort(error)

    def _as_json(self, value: Any) -> str:
        try:
            return as_json(msgspec.to_builtins(value, enc_hook=_foreign.encode))
        except (TypeError, ValueError, RecursionError) as error:
            raise TypeError(f"tool {self.name!r} returned what is not JSON: {error}") from None


class Jobs:
    """Turns each `trio/call` into a Job for the run that owns it, or answers it at once."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        tools: Mapping[str, Tool],
        approve: Approve | None,
        before_tool: BeforeTool | None,
    ) -> None:
        self.tools = tools
        self.approve = approve
        self.before_tool = before_tool
        self.on_job: Callable[[Job], object] | None = None
        self._connection = dispatcher.connection
        self._open: dict[int, tuple[Request, Pending[None]]] = {}
        dispatcher.closed.add_done_callback(self._abort_all)

    def start(self, request: Request, call: Call, tree: Tree | None) -> None:
        over: Pending[None] = Pending()
        self.abort(call.token)
        self._open[call.token] = request, over
        run = tree.active if tree else None
        owner = run if run and run.owns_calls_of(call.session_id) else None

        def answer(ok: bool, text: str, concludes: bool = False) -> None:
            if not over.done:
                self._respond(call.token, ok, text, concludes)

        def abort(error: Exception) -> None:
            if tree:
                tree.abort(error)
            else:
                answer(False, _REFUSED)

        if run and (owner or run.stops_agent):
            run.add_done_callback(partial(self._abort_call, call.token, over))
            if run.stops_agent:
                return  # An answer now would let the model take another step.
        try:
            if call.name == OUTPUT_TOOL and run and run.wants_output(call.session_id):
                if call.kind != "tool":
                    answer(True, "")
                elif run.submit_output(call.arguments):
                    answer(True, "Accepted.", concludes=True)
                return
            function, args, kwargs = self._bind(call, tree)
            if (deliver := (owner and owner.on_job) or self.on_job) is None:
                raise ToolError(_REFUSED)
        except ToolError as error:
            answer(False, str(error))
        except Exception as error:  # From a parameter's type, such as its __post_init__.
            abort(error)
        else:
            deliver(Job(call, function, args, kwargs, over, answer, abort))

    def abort(self, token: int) -> None:
        if token in self._open:
            self._respond(token, False, "The call was cancelled.", False)

    def _abort_call(self, token: int, over: Pending[None]) -> None:
        if not over.done:
            self.abort(token)

    def _bind(
        self, call: Call, tree: Tree | None
    ) -> tuple[Callable[..., Any], Sequence[Any], Mapping[str, Any]]:
        if call.kind == "tool":
            tool = (tree.tools.get(call.name) if tree else None) or self.tools.get(call.name)
            if tool is None:
                raise ToolError(f"The tool {call.name} is not available.")
            return tool.function, *tool.bind(call.arguments)
        try:
            arguments: Any = loads(call.arguments.encode())
        except ProtocolError:
            arguments = None
        if not isinstance(arguments, dict):
            raise ToolError("Invalid arguments: expected a JSON object.")
        if call.kind == "approve" and self.approve:
            return self.approve, (call.name, arguments, call.reason), {}
        if call.kind == "before_tool" and self.before_tool:
            return self.before_tool, (call.name, arguments), {}
        raise ToolError(_REFUSED)

    def _respond(self, token: int, ok: bool, text: str, concludes: bool) -> None:
        request, over = self._open[token]
        # File names that are not UTF-8 come from os.listdir with lone surrogates.
        text = text.encode(errors="replace").decode()
        self._connection.respond(request.id, {"ok": ok, "text": text, "concludes": concludes})
        del self._open[token]
        over.resolve(None)

    def _abort_all(self) -> None:
        calls, self._open = self._open, {}
        for _, over in calls.values():
            over.resolve(None)
