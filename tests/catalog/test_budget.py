import json

from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.calls import builtin_tools
from gateway.catalog.budget import without_descriptions
from gateway.catalog.catalog import Catalog
from gateway.catalog.groups import GroupPolicy
from gateway.catalog.server_tools import ServerTools
from gateway.catalog.tool import ToolReader
from gateway.config.model import KeyGroup, Server
from gateway.pacing import run_at_once


def read_tools(server, listed):
    tools = []
    run_at_once(ToolReader(server, print).read(listed, tools))
    return tools


def server_tools(name, priority, descriptions):
    entry = {"endpoint": "http://127.0.0.1/", "priority": priority, "tools": {"t0": {"approval": "required"}}}
    listed = [{"name": f"t{number}", "description": text} for number, text in enumerate(descriptions)]
    return ServerTools(name, Server(**entry), read_tools(name, listed))


def listed(servers, tokens, is_modern=True, **group):
    group = GroupPolicy(
        KeyGroup(mcp_tool_acl={"allowed_tools": ["*"]}, context_budget_tokens=tokens, **group)
    )
    catalog = Catalog(servers, {"all": group}, builtins=builtin_tools.ALL, chat_fallback=True)
    return json.loads(catalog.view("all").listing(is_modern))["tools"]


def size(tools):
    return len(json.dumps(tools, ensure_ascii=False, separators=(",", ":")).encode())


descriptions = st.builds(str.__mul__, st.sampled_from(["a", "é", "天", '"', "\n", "😀"]), st.integers(0, 400))
servers = st.tuples(st.integers(1, 60), st.sampled_from([0, 100, 999]), st.lists(descriptions, max_size=12))


@settings(derandomize=True, max_examples=120, deadline=None, database=None)
@given(
    st.lists(servers, max_size=12),
    st.integers(400, 2500),
    st.booleans(),
    st.sampled_from(["dotted", "portable"]),
)
def test_no_catalog_exceeds_any_budget(drawn, tokens, is_modern, names):
    servers = [server_tools(f"{number}{'s' * length}", *rest) for number, (length, *rest) in enumerate(drawn)]
    tools, everything = (listed(servers, limit, is_modern, tool_names=names) for limit in (tokens, 10**9))
    assert size(tools) <= tokens * 4
    assert tools == listed(servers[::-1], tokens, is_modern, tool_names=names)
    assert [tool["name"] for tool in tools[:2]] == ["search_tools", "call_tool"]
    if size(everything) <= tokens * 4:
        assert tools == everything
    elif missing := len(everything) - len(tools):
        assert f" {missing} tool" in tools[0]["description"]


def test_a_larger_priority_loses_descriptions_then_tools_before_a_smaller_loses_anything():
    servers = [server_tools("minor", 900, ["m" * 200] * 10), server_tools("vital", 1, ["v" * 200] * 10)]
    stages = []
    for tokens in range(1800, 399, -5):
        tools = listed(servers, tokens)
        assert tokens * 4 - size(tools) < 230 or not stages or stages[-1] == (10, 10, 10, 10)
        minor, vital = ([t for t in tools if t["name"].startswith(name)] for name in ("minor.", "vital."))
        stages.append(
            (
                sum("description" in t for t in minor),
                len(minor),
                sum("description" in t for t in vital),
                len(vital),
            )
        )
    assert {(10, 10, 10, 10), (4, 10, 10, 10), (0, 4, 10, 10), (0, 0, 4, 10)} <= set(stages)
    for stage in stages:
        for earlier in range(3):
            assert stage[earlier] == 0 or stage[earlier + 1] == 10


def test_a_tool_that_can_never_fit_costs_the_others_nothing():
    giant = {"name": "giant", "inputSchema": {"type": "object", "enum": [{"a": "x" * 5000}]}}
    vital = ServerTools(
        "vital", Server(endpoint="http://127.0.0.1/", priority=1), read_tools("vital", [giant])
    )
    assert listed([vital, server_tools("minor", 900, ["kept"])], 400)[-1]["description"] == "kept"


def test_arguments_and_data_named_like_keywords_survive():
    def schema(**note):
        text = {"type": "string", **note}
        properties = dict.fromkeys(("description", "title", "type", "nullable", "properties"), text)
        properties["data"] = {"const": {"description": "kept"}, "anyOf": [text], "items": text}
        return {"type": "object", "properties": properties, "$defs": {"description": text}, **note}

    tool = {"name": "t", "description": "gone", "inputSchema": schema(description="gone")}
    assert without_descriptions(tool) == {"name": "t", "inputSchema": schema()}
