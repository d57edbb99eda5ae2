"""The baseline: one unstreamed routing call and the upstream call, and nothing else.

It starts as frouterd does: python relay.py --config config.json
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        said = body["messages"][-1]["content"]
        if routing_url:
            question = {"model": "small", "messages": [{"role": "user", "content": said}], "tools": tools}
            session.post(f"{routing_url}/chat/completions", json=question, timeout=10).json()

        body["model"] = "big"
        with session.post(f"{upstream_url}/chat/completions", json=body, stream=True, timeout=60) as answer:
            self.send_response(answer.status_code)
            self.send_header("Content-Type", answer.headers["Content-Type"])
            if body.get("stream"):
                self.send_header("Transfer-Encoding", "chunked")
                self.end_headers()
                for chunk in answer.iter_content(None):
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
                self.wfile.write(b"0\r\n\r\n")
            else:
                self.send_header("Content-Length", str(len(answer.content)))
                self.end_headers()
                self.wfile.write(answer.content)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    os.chdir(os.path.dirname(sys.argv[-1]))
    with open("config.json") as file:
        config = json.load(file)
    routing_url, upstream_url = (config.get(role, {}).get("base_url") for role in ("routing", "upstream"))
    with open("functions.jsonl") as lines:
        keys = ("name", "description", "parameters")
        tools = [{"type": "function", "function": {k: f[k] for k in keys}} for f in map(json.loads, lines)]
    session = requests.Session()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(f"listening on http://127.0.0.1:{server.server_port}/v1", file=sys.stderr)
    server.serve_forever()
