from typing import TYPE_CHECKING

import click

from gateway.cli.options import listen_option

if TYPE_CHECKING:
    from gateway.config.model import Address


@click.command()
@listen_option
def demo(listen: "Address | None") -> None:
    """Try the gateway with built-in sample upstreams. Needs no network, and leaves nothing behind."""
    import trio

    trio.run(_run, listen)


async def _run(listen: "Address | None") -> None:
    import tempfile
    from pathlib import Path

    import trio

    from gateway.cli import foreground
    from gateway.demo import samples
    from gateway.service.keyring import new_access_key

    key = new_access_key()
    with tempfile.TemporaryDirectory(prefix="gateway-demo-") as folder:
        async with trio.open_nursery() as nursery:
            samples_url = await nursery.start(samples.serve)
            loaded = samples.write_config(Path(folder), samples_url, key)
            await foreground.run(loaded, listen, lambda running: _welcome(running.url, key))
            nursery.cancel_scope.cancel()


def _welcome(url: str, key: str) -> None:
    import json

    from gateway.cli.output import fact

    def curl(method: str, params: dict[str, object]) -> str:
        message = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        headers = f"-H 'Authorization: Bearer {key}' -H 'Content-Type: application/json'"
        return f"  curl -w '\\n' {url}/mcp {headers} \\\n    -d '{message}'"

    client = {"type": "http", "url": f"{url}/mcp", "headers": {"Authorization": f"Bearer {key}"}}
    fact("Access key", key)
    click.echo(f"\nList the tools:\n{curl('tools/list', {})}")
    click.echo(f"\nCall one:\n{curl('tools/call', {'name': 'sample.add', 'arguments': {'a': 2, 'b': 3}})}")
    click.echo(f"\nOr give this to an MCP client:\n  {json.dumps({'mcpServers': {'gateway': client}})}")
    click.echo("\nCtrl-C stops the demo.")
