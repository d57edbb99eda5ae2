"""The baseline: one unstreamed routing call and the upstream call, and nothing else.

python relay.py PORT ROUTING_URL UPSTREAM_URL FUNCTIONS_FILE
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        said = body["messages"][-1]["content"]
        if isinstance(said, list):
            said = " ".join(part.get("text", "") for part in said)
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


class Server(ThreadingHTTPServer):
    request_queue_size = 512  # This and the pool's size let it serve 64 clients without reconnecting.


if __name__ == "__main__":
    port, routing_url, upstream_url, functions_file = sys.argv[1:]
    with open(functions_file) as lines:
        keys = ("name", "description", "parameters")
        tools = [{"type": "function", "function": {k: f[k] for k in keys}} for f in map(json.loads, lines)]
    session = requests.Session()
    session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=64))
    Server(("127.0.0.1", int(port)), Handler).serve_forever()
