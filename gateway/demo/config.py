"""A config that uses the sample upstreams."""

from pathlib import Path

import yaml

from gateway.auth.credentials import digest_of
from gateway.config.load import LoadedConfig, load_config
from gateway.demo import provider, rest_api
from gateway.protocol import jsonrpc


def write_config(folder: Path, samples_url: str, key: str, public_url: str | None) -> LoadedConfig:
    """With `public_url`, the sample accounts can sign in."""
    approvers = {"approvers": ["leads"]} if public_url else {}
    helpdesk = {
        "enabled": True,
        "description": "A sample REST API",
        "document": "helpdesk.openapi.json",
        "base_url": samples_url,
        "operations": {
            "listTickets": {"enabled": True, "read_only": True},
            "readTicket": {"enabled": True, "read_only": True, "labels": ["untrusted"]},
            "createTicket": {"enabled": True, "read_only": False, "approval": "required", **approvers},
        },
    }
    sample = {
        "description": "A sample MCP server",
        "endpoint": f"{samples_url}/mcp",
        "tools": {"customers": {"labels": ["private"]}},
    }
    config = {
        "version": 1,
        "approvals": {"wait_secs": 1},  # so that one terminal is enough to ask, approve and repeat
        "servers": {"sample": sample},
        "apis": {"helpdesk": helpdesk},
        "key_groups": {
            "demo": {
                "tool_names": "portable",
                "result_budget_tokens": 8000,
                "code_mode": True,
                "mcp_tool_acl": {"allowed_tools": ["*"], "denied_tools": ["*.secret_plan"]},
                "rules": [
                    {"tools": ["sample.send_mail"], "after": ["untrusted"], "action": "approve", **approvers}
                ],
            }
        },
        "access_keys": {"demo": {"group": "demo", "key_sha256": digest_of(key)}},
    }
    if public_url:
        config["public_url"] = public_url
        config["sign_in"] = {
            "issuer": samples_url + provider.PATH,
            "client_id": provider.CLIENT_ID,
            "client_secret": "the sample provider takes any",
            "groups": {"staff": "demo"},
            "roles": {"admin": ["platform"]},
            "client_metadata_documents": False,  # the demo needs no network
        }
    (folder / "helpdesk.openapi.json").write_bytes(jsonrpc.encode(rest_api.DOCUMENT))
    path = folder / "gateway.yaml"
    path.write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
    return load_config(path, {})
