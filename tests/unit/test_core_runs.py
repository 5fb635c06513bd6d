"""Orders of events that are too rare to meet on the real runtime, each with its right outcome."""

import pytest

from dsh_trio import ProtocolError, TransportClosedError
from dsh_trio.sansio import RunSpec
from tests import core_wire as wire
from tests.core_wire import Wire

IDLE = wire.status("s", "idle")


def lookup():
    """Looks."""


def queued_behind_a_foreign_turn(runtime):
    runtime.engine.resume("s")
    runtime.answer("trio/session/resume" if runtime.engine.bridged else "session/resume")
    runtime.feed(wire.status("s", "running"))
    run = runtime.prompt()
    runtime.feed(wire.spliced("s", 0, ["m"]))
    runtime.answer("session/prompt", {"messageId": "m"})
    return run


def test_a_turn_that_starts_while_the_run_is_saved_is_not_its_answer():
    runtime = Wire()
    run = runtime.start()
    runtime.feed(wire.said("s", "ours"), wire.turn_end("s"), IDLE)
    runtime.feed(wire.status("s", "running"), wire.spliced("s", 0, removedCount=1))
    runtime.feed(wire.said("s", "a job's"), wire.said("s", "lost")[:-9] + b"\n")
    runtime.answer("trio/run/end")
    assert (run.result().final_response, run.result().usage.output_tokens) == ("ours", 1)


def test_an_unreadable_receipt_is_an_error_and_no_wait():
    runtime = Wire(bridge=False)
    run = runtime.prompt()
    runtime.feed(wire.event("s", "agent/inbox/spliced", inserted="m"))
    runtime.answer("session/prompt", {"messageId": "m"})
    assert isinstance(run.error, ProtocolError)


def test_an_unreadable_last_message_is_an_error_and_no_earlier_text():
    runtime = Wire(bridge=False)
    run = runtime.start()
    runtime.feed(wire.said("s", "earlier"), wire.event("s", "assistant/message", message="new"))
    assert isinstance(run.error, ProtocolError)


def test_a_subagent_report_in_a_new_shape_still_ends_the_wait():
    runtime = Wire(bridge=False)
    run = runtime.start()
    runtime.feed(wire.subagent("started", "s", "c"))
    runtime.finish()
    runtime.feed(wire.note("subagent.finished", childSessionId="c", status={"ok": True}))
    assert run.result().final_response == "done"


def test_a_failed_wait_for_a_parked_subagent_fails_the_run():
    runtime = Wire(bridge=False)
    run = runtime.start()
    runtime.feed(wire.subagent("started", "s", "c"))
    runtime.finish()
    runtime.refuse("session/wait", "EROFS")
    assert str(run.error) == "NO_TURN_END: EROFS"


def test_a_stranded_prompt_is_not_left_to_run_later():
    runtime = Wire(bridge=False)
    run = queued_behind_a_foreign_turn(runtime)
    runtime.feed(wire.turn_end("s", "error"), IDLE)
    assert "the prompt did not run" in str(run.error)
    assert runtime.engine.must_stop


def test_a_prompt_behind_an_aborted_turn_fails_if_the_agent_never_wakes():
    runtime = Wire()
    run = queued_behind_a_foreign_turn(runtime)
    runtime.feed(wire.turn_end("s", "aborted"), IDLE)
    runtime.answer("session/wait")
    assert runtime.last("trio/run/end")["params"]["cancel"]
    runtime.answer("trio/run/end")
    assert run.error.code == "ABORTED"


def test_cancelling_before_the_prompt_leaves_a_foreign_turn_its_tools():
    jobs = []
    runtime = Wire(tools=[lookup], on_job=jobs.append)
    runtime.engine.run(RunSpec("s", "hi")).cancel()
    runtime.call("lookup", "{}")
    assert [job.name for job in jobs] == ["lookup"]


def test_an_unconfirmed_cancel_gives_up_the_runtime():
    runtime, replies = Wire(), []
    run = runtime.start()
    runtime.engine.dispatcher.on_sent = replies.append
    run.cancel()
    runtime.engine.dispatcher.expire(replies[0], 5)
    assert (replies[0].limit, run.error.code) == ("grace", "CANCELLED")
    assert runtime.engine.must_stop


def test_a_failed_save_is_an_error():
    runtime = Wire()
    run = runtime.start()
    runtime.feed(wire.said("s", "done"), wire.turn_end("s"), IDLE)
    runtime.refuse("trio/run/end", "EROFS")
    assert (run.error.code, run.error.result.final_response) == ("NOT_SAVED", "done")


def test_params_that_cannot_be_sent_later_fail_their_own_work():
    runtime = Wire()
    run = runtime.engine.run(RunSpec("s", "hi", cwd="/\udcff"))
    moved = runtime.engine.working_directory("s", "\udcff")
    runtime.answer("trio/session/resume")
    runtime.answer("trio/run/end")
    assert isinstance(run.error, ValueError)
    assert isinstance(moved.error, ValueError)
    assert runtime.engine.usable


def test_a_lost_frame_of_an_idle_session_is_reported():
    runtime = Wire()
    runtime.start()
    runtime.finish()
    runtime.feed(wire.said("s", "lost")[:-9] + b"\n")
    with pytest.raises(ProtocolError):
        runtime.engine.dispatcher.router.unmatched.take()


def test_thousands_of_queued_runs_fail_without_recursion():
    engine = Wire().engine
    runs = [engine.run(RunSpec("s", "hi")) for _ in range(3000)]
    engine.receive_eof()
    assert {type(run.error) for run in runs} == {TransportClosedError}
