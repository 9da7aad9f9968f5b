import pytest

from tests.support.otlp import Collector


@pytest.fixture
async def collector(nursery):
    return await Collector(nursery).start()


@pytest.fixture
def quick_exports(monkeypatch):
    monkeypatch.setattr("gateway.observability.export_queue._FLUSH_SECS", 0.02)
    monkeypatch.setattr("gateway.observability.export_queue.CLOSE_SECS", 0.5)
    monkeypatch.setattr("gateway.observability.exports._POLL_SECS", 0.02)
