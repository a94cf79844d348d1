"""An MCP server that dies or hangs when asked to. It uses no SDK, so that it starts at once.

It and its children, of which one leaves the process group, write their ids to the file in argv.
"""

import json
import os
import signal
import subprocess
import sys
import time

TOOLS = ["echo", "variable", "wrong", "die", "hang"]


def call(name, arguments):
    if name == "die":
        print(f"out of luck with {os.environ.get('API_TOKEN')}", file=sys.stderr, flush=True)
        os._exit(1)
    if name == "hang":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(120)
    text = arguments.get("text", "")
    text = os.environ.get(text, "unset") if name == "variable" else text
    return {"content": [{"type": "text", "text": text}], "isError": name == "wrong"}


def main():
    children = [subprocess.Popen(["sleep", "120"], start_new_session=new) for new in (False, True)]
    with open(sys.argv[1], "a") as ids:  # noqa: PTH123
        print(os.getppid(), os.getpid(), *(child.pid for child in children), file=ids)
    print("a line that is not JSON", flush=True)
    for line in sys.stdin:
        asked = json.loads(line)
        params = asked.get("params") or {}
        if asked["method"] == "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "frail", "version": "1"}}
            answer = {"result": about | {"protocolVersion": params["protocolVersion"]}}
        elif asked["method"] == "tools/list":
            tools = [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]
            answer = {"result": {"tools": tools}}
        elif asked["method"] == "tools/call":
            answer = {"result": call(params["name"], params.get("arguments") or {})}
        else:
            answer = {"error": {"code": -32601, "message": "no such method"}}
        if "id" in asked:
            print(json.dumps({"jsonrpc": "2.0", "id": asked["id"]} | answer), flush=True)


if __name__ == "__main__":
    main()
