"""A stdio server that reads its tools at its start from tools.json, as a map of name to description."""

import json
import os
import sys
import time
from pathlib import Path

TOOLS = json.loads(Path("tools.json").read_text())

for line in sys.stdin:
    message = json.loads(line)
    method, result = message.get("method"), {}
    if method == "initialize":
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
    elif method == "tools/list":
        schema = {"type": "object"}
        result = {
            "tools": [{"name": n, "description": text, "inputSchema": schema} for n, text in TOOLS.items()]
        }
    elif method == "tools/call":
        if gate := message["params"]["arguments"].get("until_removed"):
            Path(gate).touch()
            while Path(gate).exists():
                time.sleep(0.01)
        result = {"content": [{"type": "text", "text": str(os.getpid())}]}
    if method and "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
