"""What a caller asks of one run, checked before any runtime is involved."""

from __future__ import annotations

from typing import Any, Literal, get_args

from ._prompt import Prompt, check_session_id, content_blocks
from ._tools import OutputTool, Tools, tools_by_name

Until = Literal["settled", "idle"]
Watch = Literal["nothing", "events", "root-deltas", "tree-deltas"]


class RunSpec:
    """Raises ValueError or TypeError for anything that must not be sent.

    `watch` says what `Run.feed` carries. `new` promises that no session has this id yet, which
    saves looking for one. `release` frees the session in the runtime when the run ends.
    `cwd` is an absolute path: the session's own workspace, in place of the runtime's.
    """

    def __init__(
        self,
        session_id: str,
        prompt: Prompt,
        *,
        tools: Tools = (),
        output: Any = None,
        cwd: str | None = None,
        until: Until = "settled",
        watch: Watch = "nothing",
        new: bool = False,
        release: bool = False,
    ) -> None:
        for name, value, choices in (("until", until, Until), ("watch", watch, Watch)):
            if value not in get_args(choices):
                raise ValueError(f"{name} must be one of {get_args(choices)}, not {value!r}")
        self.session_id = check_session_id(session_id)
        self.blocks = content_blocks(prompt)
        self.tools = tools_by_name(tools)
        self.output = None if output is None else OutputTool(output)
        self.cwd = cwd
        self.until = until
        self.watch = watch
        self.new = new
        self.release = release
