"""Runs, against a model of the runtime, in every order that its moves and ours can take."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.property.core_world import FAULTS, FEATURES, World

# Hypothesis's own bytes are too often zero to get far; a tape made from a seed shrinks by length.
tapes = st.builds(
    lambda seed, length: Random(seed).randbytes(length), st.integers(0, 2**32), st.integers(0, 250)
)
features = st.just(FEATURES) | st.lists(st.sampled_from(FEATURES), unique=True, max_size=4)
protocols = pytest.mark.parametrize("bridge", [True, False], ids=["bridge", "stock"])


def check(tape, **options):
    world = World(tape, **options)
    world.play()
    world.check_everything_ended()
    for task in world.tasks:
        world.check_outcome(task)
    world.check_nothing_is_left()


@protocols
@given(tapes, st.booleans(), features)
def test_without_faults_each_run_gets_its_own_answer(bridge, tape, modern, features):
    check(tape, bridge=bridge, modern=modern, enabled=features)


@protocols
@pytest.mark.parametrize("fault", FAULTS)
@settings(max_examples=settings().max_examples // 2)
@given(tapes, st.booleans(), features)
def test_after_a_fault_each_run_gets_its_answer_or_an_error(bridge, fault, tape, modern, features):
    enabled = [*features, fault, *(["tools"] if fault in ("tool-bug", "abort", "eof") else [])]
    check(tape, bridge=bridge, modern=modern, enabled=enabled, sessions="a")


def test_on_the_stock_protocol_work_that_was_lost_sight_of_is_in_no_answer():
    tape, enabled = Random(5342).randbytes(128), [*FEATURES, "lost-frame"]
    check(tape, bridge=False, modern=True, enabled=enabled, sessions="a")


@protocols
@given(tapes, st.booleans(), features, st.lists(st.sampled_from(FAULTS), unique=True, min_size=2))
def test_faults_together_leave_nothing_behind(bridge, tape, modern, features, faults):
    check(tape, bridge=bridge, modern=modern, enabled=features + faults)
