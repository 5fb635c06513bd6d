"""Seeded and quick by default. `--hypothesis-profile=thorough` searches longer, at random."""

import pytest
from hypothesis import HealthCheck, Phase, settings

unhurried = settings(deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow])
settings.register_profile("quick", unhurried, derandomize=True, max_examples=100)
settings.register_profile("thorough", unhurried, derandomize=False, max_examples=2000)
# For tools/mutants.py, which asks only whether a test fails.
settings.register_profile("unshrunk", settings.get_profile("quick"), phases=[Phase.generate])


def pytest_configure(config):
    settings.load_profile(config.getoption("hypothesis_profile") or "quick")


@pytest.fixture(autouse=True)
def isolated_environment():
    """These tests read no environment and open no socket, so they need no gateway."""
