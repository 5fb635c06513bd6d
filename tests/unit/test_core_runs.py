"""Orders of events that are too rare to meet on the real runtime, each with its right outcome."""

import pytest

from dsh_trio import ProtocolError, RequestTimeoutError, TransportClosedError, UnsupportedError
from dsh_trio.sansio import RunSpec
from tests import core_wire as wire
from tests.core_wire import Wire

IDLE = wire.status("s", "idle")


def lookup():
    """Looks."""


def queued_behind_a_foreign_turn(runtime):
    runtime.engine.resume("s")
    runtime.answer("trio/session/resume" if runtime.bridge else "session/resume")
    runtime.feed(wire.status("s", "running"))
    run = runtime.prompt(until="idle")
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
    runtime.exit()
    assert isinstance(run.error, ProtocolError)


def test_an_unreadable_last_message_is_an_error_and_no_earlier_text():
    runtime = Wire(bridge=False)
    run = runtime.start()
    runtime.feed(wire.said("s", "earlier"), wire.event("s", "assistant/message", message="new"))
    runtime.exit()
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
    runtime.exit()
    assert str(run.error) == "NO_TURN_END: EROFS"


def test_a_stranded_prompt_is_not_left_to_run_later():
    runtime = Wire(bridge=False)
    run = queued_behind_a_foreign_turn(runtime)
    runtime.feed(wire.turn_end("s", "error"), IDLE)
    assert (runtime.must_stop, run.done) == (True, False)
    runtime.exit()
    assert "the prompt did not run" in str(run.error)


def test_a_prompt_behind_an_aborted_turn_fails_if_the_agent_never_wakes():
    runtime = Wire()
    run = queued_behind_a_foreign_turn(runtime)
    runtime.feed(wire.turn_end("s", "aborted"), IDLE)
    runtime.answer("session/wait")
    assert runtime.last("trio/run/end")["params"]["cancel"]
    runtime.answer("trio/run/end")
    assert run.error.code == "ABORTED"


def test_cancelling_before_the_prompt_leaves_a_foreign_turn_its_tools():
    runtime = Wire(tools=[lookup])
    runtime.engine.run(RunSpec("s", "hi")).cancel()
    runtime.call("lookup", "{}", run=0)
    assert [job.name for job in runtime.jobs] == ["lookup"]


def pass_time(engine, now, until):
    """As a driver whose loop is never held up."""
    engine.handle_time(now)
    while (deadline := engine.next_deadline()) is not None and deadline <= until:
        engine.handle_time(deadline)


def test_an_unconfirmed_cancel_gives_up_the_runtime():
    runtime = Wire(shutdown_grace=8)
    run = runtime.start()
    run.cancel()
    pass_time(runtime.engine, 0, until=7.9)
    assert not runtime.must_stop
    pass_time(runtime.engine, 7.9, until=8)
    assert (runtime.must_stop, run.done) == (True, False)
    runtime.exit()
    assert run.error.code == "CANCELLED"


@pytest.mark.parametrize("blocked_at", [0, 3, 7.5])
def test_a_blocked_loop_gets_to_read_before_a_limit_counts(blocked_at):
    runtime = Wire(shutdown_grace=8)
    run = runtime.start()
    run.cancel()
    pass_time(runtime.engine, 0, until=blocked_at)
    runtime.engine.handle_time(1000)
    runtime.answer("trio/run/end")
    assert (run.error.code, runtime.must_stop) == ("CANCELLED", False)


def test_a_loop_that_is_always_late_still_times_out():
    runtime = Wire(shutdown_grace=8)
    runtime.start().cancel()
    for now in range(0, 1100, 100):
        runtime.engine.handle_time(now)
    assert runtime.must_stop


def test_a_runtime_that_cannot_cancel_is_stopped_by_a_cancel():
    runtime = Wire(hello={"missing": ["cancel"]})
    run = runtime.start()
    run.cancel()
    runtime.answer("trio/run/end")
    assert (runtime.must_stop, run.done) == (True, False)


def test_a_gate_that_the_runtime_would_ignore_refuses_the_start():
    runtime = Wire(hello={"missing": ["before_tool"]}, before_tool=lambda name, arguments: True)
    runtime.exit()
    with pytest.raises(UnsupportedError, match="before_tool="):
        runtime.started.result()


def test_a_tool_result_past_the_frame_limit_names_its_tool():
    runtime = Wire(tools=[lookup])
    run = runtime.start()
    runtime.call("lookup", "{}")
    runtime.engine.dispatcher.connection._framer.limit = 1000
    runtime.jobs[0].finish("x" * 1000)
    runtime.confirm_stops()
    assert str(run.error).startswith("tool 'lookup' returned too much")


def test_a_session_whose_opening_timed_out_is_brought_to_rest_before_its_next_run():
    runtime = Wire(request_timeout=8)
    first = runtime.engine.run(RunSpec("s", "hi", new=True))
    pass_time(runtime.engine, 0, until=8)
    runtime.answer("trio/run/end")
    assert isinstance(first.error, RequestTimeoutError)
    runtime.engine.run(RunSpec("s", "hi"))
    assert runtime.last("trio/run/end")["params"]["cancel"]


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
    runtime.answer("trio/run/end")
    runtime.answer("trio/session/create")
    assert isinstance(run.error, ValueError)
    assert isinstance(moved.error, ValueError)
    assert not runtime.must_stop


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
    engine.close()
    engine.receive_eof()
    engine.events_received()
    assert {type(run.error) for run in runs} == {TransportClosedError}
