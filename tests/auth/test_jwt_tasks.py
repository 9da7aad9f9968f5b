"""An approved task of a caller whose company token has expired."""

from tests.auth.test_jwt import SHORT_SECS, Provider, until_status
from tests.support.approvals import GUARDED, Admin, add_guarded_tools, approval_of, verdict
from tests.support.gateways import ADMIN_TOKEN, config_for
from tests.support.tasks import TaskClient
from tests.support.waiting import eventually


async def test_it_runs_only_once_a_new_token_polls(nursery, start_gateway, upstream):
    provider = await Provider(nursery).start()
    add_guarded_tools(upstream)
    jwt = provider.settings(groups={"sre": "everyone"})
    gateway = await start_gateway(
        config_for({"shop": upstream.entry(tools=GUARDED)}, admin_token=ADMIN_TOKEN, jwt=jwt)
    )
    await until_status(gateway, provider.token(sub="u0"), 200)
    created = await TaskClient(gateway, short := provider.token(lasts=SHORT_SECS)).call("shop.console")
    await until_status(gateway, short, 401)
    await Admin(gateway).approve(approval_of(created)["id"])
    [run] = gateway.running.services.task_runs._runs.values()  # a poll would bring the new token
    await eventually(lambda: "has not expired" in run.message)
    assert upstream.calls == []
    ended = await TaskClient(gateway, provider.token()).until(created["taskId"])
    assert verdict(ended["result"]) == (None, "succeeded")
