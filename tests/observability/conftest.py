import pytest

from gateway.observability import exports
from tests.support.otlp import Collector


@pytest.fixture
async def collector(nursery):
    return await Collector(nursery).start()


@pytest.fixture
def quick_exports(monkeypatch):
    for name, limits in exports.LIMITS.items():
        monkeypatch.setitem(exports.LIMITS, name, limits._replace(flush_secs=0.02))
    monkeypatch.setattr("gateway.observability.export_queue.CLOSE_SECS", 0.5)
    monkeypatch.setattr("gateway.observability.exports._POLL_SECS", 0.02)
