"""Gives a state one of everything through a gateway's public routes, and checks it all through a later gateway."""

import json

import httpx
import pytest

from tests.support import wire
from tests.support.accounts import AuthorizationServer, Person, protect
from tests.support.approvals import Admin, approval_of
from tests.support.gateways import ADMIN_TOKEN, NO_TRUST, OTHER_KEY, config_for
from tests.support.programs import free_port
from tests.support.sign_in import Company
from tests.support.upstream import echo

SECRET = "Bearer the-wiki's-secret"


async def api(gateway, line, body=None):
    method, path = line.split()
    headers = {"authorization": f"Bearer {ADMIN_TOKEN}"}
    response = await gateway.http.request(method, f"/console/api{path}", json=body, headers=headers)
    assert response.is_success, response.text
    return response.json() if response.content else None


async def status_of(gateway, key):
    return (await gateway.client("legacy", key).post(wire.request("ping"))).status_code


class WholeState:
    """The upstreams and the config behind one state, and what its users were given."""

    def __init__(self, state, mock, wiki, hub, authorization_server, provider, http):
        self.mock, self.wiki, self._provider, self._http = mock, wiki, provider, http
        self._hub, self._authorization_server = hub, authorization_server
        self.has_people = False
        mock.add_tool("write", echo)
        guarded = {"write": {"approval": "required", "approver": "console"}}
        self.config = config_for(
            {"mock": mock.entry(pin_tools=True, tools=guarded), "resting": mock},
            listen=f"127.0.0.1:{free_port()}",  # tokens are bound to the address
            state=state,
            admin_token=ADMIN_TOKEN,
            approvals={"wait_secs": 0},
            audit={"arguments": True, "results": True},
            limits={"drain_secs": 0.2},
        )

    def add_people(self):
        """The first release had no sign-in."""
        self.has_people = True
        self.config["servers"]["hub"] = self._hub.entry(credential={"type": "oauth"})
        self.config |= {"public_url": f"http://{self.config['listen']}", "sign_in": self._provider.settings()}

    def company(self, gateway):
        company = Company(gateway, gateway.url, self._provider, self.config, self._http)
        company.origins.append(self._authorization_server.origin)
        return company

    async def approved(self, gateway, arguments):
        """The id of an approval that is given, and not yet used."""
        asked = approval_of(await (await gateway.connect()).call("mock.write", arguments))["id"]
        assert await Admin(gateway).approve(asked) == 200
        return asked

    async def fill(self, gateway):
        alice = await gateway.connect()
        assert await alice.text("mock.echo", {"text": "hello"}) == "hello"
        self.spent = await self.approved(gateway, {"text": "once"})
        assert await alice.text("mock.write", {"text": "once"}) == "once"

        everything = {"mcp_tool_acl": {"allowed_tools": ["*"]}}
        await api(gateway, "POST /key-groups", {"name": "support", **everything})
        self.desk_key = (await api(gateway, "POST /access-keys", {"name": "desk", "group": "support"}))["key"]
        await api(gateway, "POST /access-keys/bob/revoke")
        await api(gateway, "POST /mcp-servers", self.wiki.entry(name="wiki", auth_header=SECRET))
        await api(gateway, "POST /mcp-servers/resting/pause")
        document = {
            "openapi": "3.1.0",
            "info": {"title": "Pets"},
            "servers": [{"url": self.wiki.origin}],
            "paths": {"/pets": {"get": {"operationId": "listPets"}}},
        }
        upload = await api(
            gateway, "POST /documents", {"filename": "a.json", "content": json.dumps(document)}
        )
        operations = {"listPets": {"enabled": True, "read_only": True}}
        pets = {"name": "pets", "enabled": True, "document": upload["document"], "operations": operations}
        await api(gateway, "POST /apis", pets)
        if self.has_people:
            self.ann = await Person.of(self.company(gateway), "ann")
            await self.ann.connect("hub.whoami")
            assert await self.ann.mcp.text("hub.whoami") == "ann"
        await gateway.audited(1, tool="mock.echo")
        self.mock.add_tool("newcomer")  # which the pins must hold back

    async def check(self, gateway):
        [record] = await gateway.items("calls", tool="mock.echo")
        assert record["arguments"] == {"text": "hello"} and wire.text_of(record["result"]) == "hello"
        [spent] = [each for each in await gateway.items("approvals") if each["id"] == self.spent]
        assert (spent["state"], spent["arguments"]) == ("succeeded", {"text": "once"})
        assert await status_of(gateway, OTHER_KEY) == 401

        desk = await gateway.connect(key=self.desk_key)
        await desk.wait_for_tool("wiki.echo")
        names = await desk.tool_names()
        assert {"mock.echo", "mock.write", "openapi__pets__listPets"} <= names
        assert not {"mock.newcomer", "resting.echo"} & names
        assert await desk.text("wiki.echo", {"text": "hi"}) == "hi"
        assert self.wiki.calls[-1].headers["authorization"] == SECRET

        again = await (await gateway.connect()).call("mock.write", {"text": "once"})
        assert wire.failure_code(again) == "approval_pending"
        assert self.writes("once") == 1
        if self.has_people:
            ann = await gateway.connect(key=self.ann.token)
            assert await ann.text("hub.whoami") == "ann"

    def writes(self, text):
        """How often the guarded tool has run with this text."""
        return sum(call.arguments == {"text": text} for call in self.mock.calls)


@pytest.fixture(params=["sqlite", "postgresql"])
def state_setting(request):
    return "gateway.db" if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture
async def whole(state_setting, nursery, start_upstream, provider):
    server = await AuthorizationServer(nursery).start()
    mock, wiki, hub = [await start_upstream() for _ in range(3)]
    async with httpx.AsyncClient(verify=NO_TRUST, trust_env=False) as http:
        yield WholeState(state_setting, mock, wiki, protect(hub, server), server, provider, http)
