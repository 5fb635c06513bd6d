"""What a caller asks of one run, checked before any runtime is involved."""

from typing import Any, Literal, Unpack, get_args

from ..._options import AgentOptions
from ._options import Options
from ._orders import Job
from ._prompt import Prompt, check_session_id, content_blocks
from ._tools import OutputTool

Until = Literal["settled", "idle"]
Watch = Literal["nothing", "events", "root-deltas", "tree-deltas"]


class RunSpec:
    """Raises ValueError or TypeError for anything that must not be sent.

    `watch` says what `Run.feed` carries, and `log` fills `Run.log`. `new` promises that no session
    has this id yet, which saves looking for one. `release` frees the session in the runtime when
    the run ends. `context` comes back on each Job of the run. `caller` is the Job that starts this
    run, if one does. The options lie over those in `base`, which lie over the engine's.
    """

    def __init__(
        self,
        session_id: str,
        prompt: Prompt,
        *,
        output: Any = None,
        until: Until = "settled",
        watch: Watch = "nothing",
        log: bool = False,
        new: bool = False,
        release: bool = False,
        context: Any = None,
        caller: Job | None = None,
        base: Options | None = None,
        **options: Unpack[AgentOptions],
    ) -> None:
        for name, value, choices in (("until", until, Until), ("watch", watch, Watch)):
            if value not in get_args(choices):
                raise ValueError(f"{name} must be one of {get_args(choices)}, not {value!r}")
        self.session_id = check_session_id(session_id)
        self.blocks = content_blocks(prompt)
        self.options = (base or Options()).add(**options)
        self.output = None if output is None else OutputTool(output)
        self.until = until
        self.watch = watch
        self.deltas = watch.removesuffix("-deltas") if "deltas" in watch else "none"
        self.log = log
        self.new = new
        self.release = release
        self.context = context
        self.caller = caller
