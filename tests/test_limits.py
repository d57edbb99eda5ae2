"""Each limit refuses clearly and sits above real use, and the manual's table is true."""

import contextlib
import functools
import importlib
import json
import re
import select
from concurrent.futures import ThreadPoolExecutor

from harness import ROOT, text_of, user, wait_until
from rig import answer, exchange, gated, head, lowered, patched, post

from frouter.server.budget import MAX_BODY_BYTES, MAX_CONNECTIONS
from frouter.tools.processes import MAX_RUNNING

UNITS = {"KiB": 2**10, "MiB": 2**20}
ROW = re.compile(r"^\|[^|]+\| ([\d,]+) ?(\w*) \|[^|]+\| `([\w.]+)\.(\w+)` \|$", re.MULTILINE)


@functools.cache
def documented():
    rows = ROW.findall((ROOT / "docs/security.md").read_text())
    return {(module, name): int(n.replace(",", "")) * UNITS.get(unit, 1) for n, unit, module, name in rows}


def test_the_manuals_limits_are_the_constants():
    real = {(m, name): getattr(importlib.import_module(f"frouter.{m}"), name) for m, name in documented()}
    assert documented() == real


def test_the_manual_misses_no_limit():
    package = ROOT / "frouter"
    files = package.rglob("*.py")
    names = ((file, name) for file in files for name in re.findall(r"^(MAX_\w+) =", file.read_text(), re.M))
    limits = {(".".join(file.relative_to(package).with_suffix("").parts), name) for file, name in names}
    assert limits - documented().keys() == set()


def test_a_20_mb_request_with_an_image_passes(box, upstream):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 20 * 2**20}}
    messages = [user([{"type": "text", "text": "what is this?"}, image])]
    assert text_of(box.start().chat(messages)) == "From upstream."
    assert upstream.requests[0].messages == messages


def test_a_large_body_is_refused_before_it_is_read(box):
    box.start()
    assert exchange(box, head(f"Content-Length: {MAX_BODY_BYTES + 1}")).status == 413
    assert exchange(box, head("Transfer-Encoding: chunked") + b"%x\r\n" % (MAX_BODY_BYTES + 1)).status == 413
    assert exchange(box, post(b" " * (MAX_BODY_BYTES + 1))).status == 413  # Sent without looking.


def test_a_request_that_trickles_gets_408_and_silence_is_hung_up_on(box):
    box.configure()
    box.launch(command=lowered("server.connection", HEAD_S=0.4, BODY_S=0.4, IDLE_S=0.4))
    with box.connect() as silent, box.connect() as idle:
        idle.sendall(post())
        for opening in (b"POST /", head("Content-Length: 9999")):
            with box.connect() as slow:
                slow.sendall(opening)
                while not select.select([slow], [], [], 0.05)[0]:
                    slow.sendall(b"x")
                assert answer(slow).status == 408
        assert answer(idle).status == 200
        assert silent.recv(1) == idle.recv(1) == b""


def test_a_client_that_never_reads_is_dropped(box, upstream):
    event = b'data: {"choices":[{"delta":{"content":"%b"}}]}\n\n' % (b"x" * 60_000)
    upstream.script(lambda wire: wire.send_stream(iter(lambda: event, None)))
    box.configure()
    with box.launch(command=lowered("server.connection", WRITE_S=0.2)).connect() as deaf:
        deaf.sendall(post())
        assert box.request_lines(1)[0]["status"] == "499"


def test_half_open_connections_starve_nobody_and_past_the_cap_comes_503(box):
    box.configure()
    box.launch(command=lowered("server.connection", HEAD_S=600))
    with contextlib.ExitStack() as held:
        for number in range(MAX_CONNECTIONS):
            held.enter_context(box.connect()).sendall(b"POST /v1/chat")
            if number == 100:
                assert exchange(box, post()).status == 200
        refusal = exchange(box, post())
        assert (refusal.status, refusal.headers["Retry-After"]) == (503, "1")
    wait_until(lambda: exchange(box, post()).status == 200)


def test_64_clients_are_all_served_and_scripts_past_their_cap_queue(box):
    release = gated(box)
    box.start()
    bodies = [json.dumps({"messages": [user("slow")], "user": f"client {n}"}).encode() for n in range(64)]
    with ThreadPoolExecutor(64) as pool:
        responses = pool.map(functools.partial(exchange, box), map(post, bodies))
        try:
            wait_until(lambda: len(box.runs) >= MAX_RUNNING // 2)
            assert text_of(box.chat("hello")) == "From upstream."
            assert len(box.runs) == MAX_RUNNING // 2
        finally:
            release()
        assert all(b"Finished." in response.data for response in responses)
    assert len(box.runs) == 64


def test_endless_nesting_is_refused_where_threads_have_small_stacks(box):
    box.configure()
    box.launch(command=patched("import threading; threading.stack_size(128 * 1024)"))
    assert exchange(box, post(b'{"x":' + b"[" * 20_000)).status == 400
