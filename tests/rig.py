"""For tests of the daemon's edges: raw HTTP, a patched daemon, namespaces and child processes."""

import http.client
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import FROUTERD, ROOT, user

from frouter.config import from_json
from frouter.config.keys import Keys
from frouter.tools.catalog import Catalog
from frouter.tools.processes import Processes

HELLO = json.dumps({"messages": [user("hello")]}).encode()


def head(*headers, start="POST /v1/chat/completions HTTP/1.1"):
    return "\r\n".join([start, "Host: localhost", *headers, "\r\n"]).encode()


def post(body=HELLO, *headers):
    return head(f"Content-Length: {len(body)}", *headers) + body


def answer(connection, method="POST"):
    """The next response, with its body in `data`."""
    response = http.client.HTTPResponse(connection, method=method)
    response.begin()
    response.data = response.read()
    return response


def exchange(box, request):
    with box.connect() as connection:
        connection.sendall(request)
        return answer(connection)


def patched(code):
    """A command for `Box.launch` that runs `code` and then the daemon."""
    path = f"import sys; sys.path.insert(0, {str(ROOT)!r})"
    return [sys.executable, "-c", f"{path}\n{code}\nfrom frouter.cli import main; sys.exit(main())"]


def lowered(module, **constants):
    return patched(f"import frouter.{module} as module; vars(module).update({constants!r})")


def in_namespace(kind, set_up):
    """A command for `Box.launch` that gives the daemon a network or mounts of its own."""
    unshare = [
        "unshare",
        "--map-root-user",
        kind,
        "sh",
        "-ec",
        f'PATH=$PATH:/sbin:/usr/sbin; {set_up}; exec "$@"',
        "-",
    ]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip(f"`unshare {kind}` and its set-up are not permitted here")
    return [*unshare, *FROUTERD]


def catalog(home, warn=print, processes=None, **settings):
    config = from_json(settings, home / "config.json")
    return Catalog(config, Keys.of(config), processes or Processes(), warn)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def gated(box, name="slow"):
    """Declares a tool, run by saying its name, that waits until the function returned is called."""
    script = f"while [ -d {box.home} ] && [ ! -e {box.home}/go ]; do sleep 0.05; done"
    box.tool(name, script, phrases=[name], reply="Finished.")
    return (box.home / "go").touch
