"""A stdio server with the one fault that its argument names. No official package misbehaves like this."""

import json
import os
import signal
import subprocess
import sys
import time

fault = sys.argv[1]


def answer(request, **members):
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **members}), flush=True)


if fault in ("stubborn", "orphaning"):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = subprocess.Popen(["sleep", "60"])
    with open("pids", "a") as file:
        print(os.getpid(), child.pid, file=file)
if fault == "noisy":
    print('Listening!\n[1, null]\n{"id": [], "result": 1}\n{"id": {}, "method": 2}', flush=True)
    print("x" * 300_000, file=sys.stderr)

for line in sys.stdin:
    request = json.loads(line)
    match request["method"], fault:
        case "server/discover", "fragile":
            sys.exit(1)
        case "server/discover", "silent":
            pass
        case "server/discover", "futuristic":
            answer(request, error={"code": -32022, "message": "No", "data": {"supported": ["2099-01-01"]}})
        case "server/discover", _:
            answer(request, error={"code": -32601, "message": "Method not found"})
        case "initialize", _:
            answer(request, result={"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}})
        case "tools/list", "endless":
            answer(request, result={"tools": [], "nextCursor": "more"})
        case "tools/list", _:
            tools = [{"name": "act", "inputSchema": {"type": "object"}}]
            answer(request, result={"tools": tools + [7, {"name": "shapeless"}] * (fault == "noisy")})
            if fault in ("deaf", "stubborn"):
                time.sleep(60)
        case "tools/call", "flooding":
            print("x" * 5_000_000, flush=True)
        case "tools/call", "orphaning":
            sys.exit(4)
        case "tools/call", _:
            answer(request, result={"content": [{"type": "text", "text": "done"}]})
