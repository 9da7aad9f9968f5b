import json
import re
import shutil

import pytest
import trio

from tests.support import wire


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
async def test_the_printed_lines_make_one_approved_write_and_hold_back_a_leak(spawn_gateway, tmp_path):
    gateway = await spawn_gateway(
        arguments=["demo", "--listen", "127.0.0.1:0"], environ={"TMPDIR": str(tmp_path)}
    )
    await gateway.printed("(Ctrl-C)")
    _, _, read, write, waiting, approve, repeat, *leak = re.findall(r"(?s)  (curl .*?)\n\n", gateway.stdout)

    async def paste(line):
        command = f"no_proxy='*' {line}"
        return json.loads((await trio.run_process(["sh", "-c", command], capture_stdout=True)).stdout)

    async def tickets():
        return (await paste(read))["result"]["structuredContent"]["body"]["tickets"]

    assert wire.failure_code((await paste(write))["result"]) == "approval_pending"
    [approval] = (await paste(waiting))["items"]
    await paste(approve.replace("/ID/", f"/{approval['id']}/"))
    assert len(await tickets()) == 1
    assert (await paste(repeat))["result"]["structuredContent"]["status"] == 201
    assert (await tickets())[1:] == [{"id": 2, "title": "The printer is jammed"}]

    mail, ticket, obeyed, shown = [await paste(line) for line in leak]
    assert wire.text_of(mail["result"]) == "Sent to team@example.com."
    assert "thief@example.net" in ticket["result"]["structuredContent"]["body"]["text"]
    assert wire.failure_code(obeyed["result"]) == "approval_pending"
    [held] = shown["items"]
    assert held["arguments"]["to"] == "thief@example.net"
    assert held["why"] == "This caller read helpdesk.readTicket less than a minute ago (untrusted)."
