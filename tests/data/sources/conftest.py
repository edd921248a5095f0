import pytest

from tests.data.sources.server import Server


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def waits(monkeypatch):
    """The seconds that each retry would have slept."""
    slept = []
    monkeypatch.setattr("reprolm.data.sources.retry.sleep", slept.append)
    return slept
