"""A config in a Kubernetes ConfigMap reloads, though the file itself is never written or renamed."""

import shutil

import yaml

from tests.reload.test_rotation import mount, quick_polls  # noqa: F401  # an autouse fixture
from tests.support.gateways import KEY, NO_TRUST, InProcessGateway, config_for, with_quick_drain
from tests.support.waiting import eventually


async def test_each_swap_of_the_link_is_applied(nursery, tmp_path):
    folder = tmp_path / "config"
    folder.mkdir()
    config = with_quick_drain(config_for(state=str(tmp_path / "gateway.db")))
    # Of the same size, so that only the link tells them apart.
    texts = {200: yaml.safe_dump(config), 401: yaml.safe_dump(config).replace(KEY, KEY[::-1])}
    mount(folder, "..0", **{"gateway.yaml": texts[200]})
    gateway = InProcessGateway(nursery, NO_TRUST)
    await gateway.start(folder / "gateway.yaml", {})

    async def status():
        headers = {"authorization": f"Bearer {KEY}", "accept": "application/json"}
        ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
        return (await gateway.http.post("/mcp", json=ping, headers=headers)).status_code

    async with gateway.http:
        assert await status() == 200
        for version, expected in enumerate([401, 200], 1):
            mount(folder, f"..{version}", **{"gateway.yaml": texts[expected]})
            shutil.rmtree(folder / f"..{version - 1}")

            async def is_applied(expected=expected):
                return await status() == expected

            await eventually(is_applied)
        await gateway.stop()
