"""One of `subagents` is a run of its own, on a new child of the session that calls it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ..._errors import ToolError
from .._agenda import Steps
from ._mandate import Call, Dropped, Mandate
from ._meter import Meter
from ._result import TurnError
from ._run import Run
from ._spec import RunSpec
from ._supervisor import Supervisor


def delegate(
    supervisor: Supervisor, run_ids: Iterator[int], parent: Mandate, call: Call, prompt: str
) -> Steps[str]:
    from hashlib import sha256

    agenda, options = parent.agenda, parent.options.for_subagent(call.name)
    # The core has no randomness, but no two calls share all of these.
    seed = f"{call.session_id}\0{call.call_id}\0{call.token}\0{agenda.now}"
    session_id = f"{call.name}-{sha256(seed.encode()).hexdigest()[:32]}"
    mandate = replace(
        parent,
        id=next(run_ids),
        root_id=session_id,
        parent=(parent, call.session_id),
        options=options,
        meter=Meter(agenda, options.budget, parent.meter),
        deltas="tree" if parent.deltas == "tree" else "none",
        run=None,
        submit=None,
    )
    run = Run(supervisor, RunSpec(session_id, prompt, new=True, release=True), mandate)
    try:
        result = yield from run
    except TurnError as error:
        raise ToolError(f"The subagent failed. {error}") from None
    except Dropped:
        run.cancel()
        while not run.done:
            with suppress(Dropped):
                yield (run,)
        raise
    if result.finish_reason == "max-tokens":
        raise ToolError(f"The subagent was cut off at its token limit: {result.final_response}")
    return result.final_response
