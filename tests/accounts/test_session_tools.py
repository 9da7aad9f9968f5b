"""Tools that a stateful server gives to a session of one person's own account."""

from tests.accounts.test_separation import PASTED, SHARED, pasted
from tests.mcp_server.test_session_tools import has, unlock, vault  # noqa: F401
from tests.support import wire
from tests.support.waiting import eventually


async def test_they_are_that_persons_alone(start_company, vault):  # noqa: F811
    company = await start_company(
        {"vault": vault.entry(connection_type="stateful", credential=PASTED, **SHARED)}
    )
    ann, lee = [(await pasted(company, name, "vault.unlock")).mcp for name in ("ann", "lee")]
    await ann.listen()
    await unlock(ann, "read")
    await unlock(lee)
    assert await has(ann, "vault.read")
    assert not await has(lee, "vault.read")
    await eventually(lambda: ann.notified(wire.LIST_CHANGED))
