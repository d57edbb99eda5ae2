"""A small or busy box: what it takes, who waits, and what happens when threads run out."""

import contextlib
import json
import resource
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from fake_model import error
from harness import assistant, text_of, user, wait_until
from rig import answer, exchange, head, lowered, patched, post

from frouter.apis.body import LARGE_BYTES, read_body
from frouter.apis.errors import HttpError
from frouter.models.relay import _written
from frouter.server import budget as budgets
from frouter.server.budget import Budget, Claim, box_memory

MIB = 2**20
SMALL_BOX = f"import frouter.server.budget as budget; budget.box_memory = lambda: {128 * MIB}"
WITH_18_MIB = 18 * MIB * 100 // 13 + 8  # For requests.
HEALTH = head(start="GET /health HTTP/1.1")


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 64 * MIB}),
        ("0::/", {"memory.max": 64 * MIB}),
        ("4:memory:/a\n3:cpu:/b\n0::/", {"memory/a/memory.limit_in_bytes": 64 * MIB}),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": 64 * MIB}),
    ],
)
def test_the_memory_is_the_smallest_limit_of_the_cgroups_above_us(tmp_path, groups, files):
    assert box_memory(tmp_path) > 64 * MIB
    for name, text in {"../../../proc/self/cgroup": groups, **files}.items():
        file = (tmp_path / "sys/fs/cgroup" / name).resolve()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")
    assert box_memory(tmp_path) == 64 * MIB


def test_a_bigger_box_has_the_full_limits():
    budget = Budget(1024 * MIB)
    assert (budget.max_body_bytes, budget.connections) == (32 * MIB, 256)


def take(budget, cost):
    with contextlib.closing(Claim(budget)) as claim:
        claim.resize(cost, 0)


def test_a_large_request_waits_for_room_and_a_short_one_does_not():
    budget = Budget(WITH_18_MIB)
    with ThreadPoolExecutor() as pool:
        with contextlib.closing(Claim(budget)) as first:
            first.resize(18 * MIB, 0)
            second = pool.submit(take, budget, 10 * MIB)
            take(budget, MIB // 2)
            with pytest.raises(HttpError, match="needs over 18 MB"):
                take(budget, 19 * MIB)
            assert not second.done()
        second.result()
    assert budget.used == 0


def test_requests_that_turn_out_costlier_take_turns():
    budget, all_read = Budget(WITH_18_MIB), threading.Barrier(6)

    def grow(_):
        with contextlib.closing(Claim(budget)) as claim:
            claim.resize(3 * MIB, 0)
            all_read.wait()
            claim.resize(10 * MIB, MIB)
            return budget.used

    with ThreadPoolExecutor(6) as pool:
        assert max(pool.map(grow, range(6))) <= 19 * MIB


def test_a_wait_ends_in_503(monkeypatch):
    monkeypatch.setattr(budgets, "MAX_WAIT_S", 0.01)
    budget = Budget(WITH_18_MIB)
    Claim(budget).resize(10 * MIB, 0)
    with pytest.raises(HttpError, match="Too many large requests") as refusal:
        take(budget, 10 * MIB)
    assert (refusal.value.status, refusal.value.headers) == (503, {"Retry-After": "1"})


def said(content, **fields):
    return json.dumps({"messages": [user(content)], **fields}, ensure_ascii=False).encode()


def photo(size, text="what is this?"):
    image = {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64," + "AAA/" * (size // 4)}}
    return said([{"type": "text", "text": text}, image])


def names(count):
    return {f"😀{n}": f"😀{n}" for n in range(count)}


BODIES = {
    "photo": lambda: photo(MIB),
    "photo and emoji": lambda: photo(MIB, "灯 😀"),
    "photo and escapes": lambda: photo(MIB, "@").replace(b"@", b"\\ud83d\\ude00").replace(b"/", b"\\/"),
    "emoji in a photo": lambda: photo(MIB).replace(b'AAA/"', '😀"'.encode()),
    "emoji after a quoted photo": lambda: said(f'😀 "data:{"A" * MIB}'),
    "text that poses as a photo": lambda: said("data:" + "A" * MIB),
    "text": lambda: said("some words\n" * 100_000),
    "text and emoji": lambda: said("\n" + "x" * MIB + "é灯\n😀\n"),
    "Russian": lambda: said("я" * MIB + "\n😀"),
    "DEL": lambda: said("\x7f" * 100_000),
    "small values": lambda: said("hi", x=names(22_000), y=[{}] * 9),
}


@pytest.mark.parametrize("kind", BODIES)
def test_a_body_costs_no_more_than_it_reserves(kind):
    sent, costs = BODIES[kind](), []
    tracemalloc.start()
    try:
        body = read_body(bytearray(sent), lambda cost, _: costs.append(cost))
        pieces = _written(body, "big", {}, len(sent) > LARGE_BYTES)
        length = sum(map(len, pieces))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    written = b"".join(pieces)
    assert (json.loads(written), len(written)) == (json.loads(sent) | {"model": "big"}, length)
    assert peak < 1.25 * costs[0]  # A growing string takes a quarter more addresses than it touches.


def at_once(box, count, request):
    with ThreadPoolExecutor(count) as pool:
        return {response.status for response in pool.map(partial(exchange, box), [request] * count)}


def test_on_a_128_mb_box_photos_pass_and_memory_stays_low(box, upstream):
    box.configure(routing=None)
    box.launch(command=patched(SMALL_BOX))
    assert at_once(box, 2, post(photo(7_000_000, "😀"))) == {200}
    assert at_once(box, 12, post(photo(4_000_000))) == {200}
    for costly in said("😀" + "x" * MIB), said("hi", x=names(20_000)):
        assert at_once(box, 4, post(costly)) == {200}
        assert at_once(box, 12, post(costly)) - {503} == {200}  # Read and waiting, they can fill the room.
    assert at_once(box, 2, post(photo(31 * MIB))) == {413}
    assert at_once(box, 2, post(said("😀" + "x" * 5 * MIB))) == {413}
    upstream.default = error(400, "x" * 3 * MIB)
    assert 400 in at_once(box, 12, post())
    assert box.peak_mb() < 65  # The rest is for the matcher, and for connections with TLS.


def test_on_a_128_mb_box_what_is_stored_and_read_again_is_metered_too(box, upstream):
    box.tool("ping", phrases=["ping"], reply="Pong.")
    box.configure(routing=None)
    box.launch(command=patched(SMALL_BOX))
    pong, ping = assistant("Hello."), user("ping")
    stored = box.respond([user("hi") | {"x": [[[]]] * 12_000}, pong, ping]).json()["id"]

    def slowly(wire):
        time.sleep(0.1)
        wire.send_json({})

    upstream.default = slowly
    body = json.dumps({"input": "why?", "previous_response_id": stored}).encode()
    before = box.peak_mb()
    request = head(f"Content-Length: {len(body)}", start="POST /v1/responses HTTP/1.1") + body
    assert at_once(box, 12, request) == {200}
    assert box.peak_mb() - before < 10
    picture = {"type": "input_image", "image_url": "data:image/png;base64," + "A" * 7_000_000}
    assert text_of(box.respond([user([picture]), assistant("😀"), ping])) == "Pong."
    assert box.peak_mb() - before < 22


def test_all_urls_of_an_upstream_share_its_connections(box, upstream):
    upstream.default = lambda wire: wire.send_json({})
    box.start(routing=None)
    box.chat("hello"), box.respond("hello"), box.post("/v1/embeddings", {})
    assert len({seen.path for seen in upstream.requests}) == 3
    assert len({seen.port for seen in upstream.requests}) == 1


def test_max_body_bytes_overrules_the_boxs_memory_and_follows_a_reload(box):
    body = photo(9 * MIB)
    box.configure()
    refusal = exchange(box.launch(command=patched(SMALL_BOX)), post(body))
    assert refusal.status == 413 and b"max_body_bytes" in refusal.data
    box.configure(max_body_bytes=16 * MIB)
    box.reload()
    assert exchange(box, post(body)).status == 200


def is_at_rest(box):
    """A connection is idle only a moment after its client has the answer."""
    with contextlib.suppress(OSError):  # A thread has just ended.
        return all(
            ") S " in file.read_text() for file in Path(f"/proc/{box.process.pid}").glob("task/*/stat")
        )


def idle_crowd(box, crowd, count):
    connections = []
    for _ in range(count):
        connections.append(crowd.enter_context(box.connect()))
        connections[-1].sendall(HEALTH)
        assert answer(connections[-1]).status == 200
        wait_until(lambda: is_at_rest(box), pause_s=0.001)
    return connections


def test_at_the_cap_the_connection_idle_longest_gives_way(box):
    box.configure()
    box.launch(wait_for_model=False, command=lowered("server.budget", MAX_CONNECTIONS=4))
    with contextlib.ExitStack() as crowd:
        begun = crowd.enter_context(box.connect())
        begun.sendall(HEALTH[:9])
        oldest, *_, newest = idle_crowd(box, crowd, 8)
        assert oldest.recv(1) == b""
        begun.sendall(HEALTH[9:])
        newest.sendall(HEALTH)
        assert answer(begun).status == answer(newest).status == 200


@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_idle_connections_leave_room_under_a_ulimit(box, limit):
    box.tool("ping", phrases=["ping"], reply="Pong.")
    box.configure()
    box.launch(command=patched(f"import resource; resource.setrlimit(resource.{limit}, ({128 * MIB},) * 2)"))
    with contextlib.ExitStack() as crowd:
        idle_crowd(box, crowd, 100)
        box.reload()
        assert "reloaded" in box.stderr
        assert text_of(box.chat("ping")) == "Pong."
        assert text_of(box.chat("x" * 2 * MIB)) == "From upstream."


def test_without_threads_it_refuses_with_the_reason_and_recovers(box):
    box.configure(routing=None)
    box.launch(wait_for_model=False, command=lowered("server.budget", STACK_BYTES=256 * MIB))
    limits = resource.prlimit(box.process.pid, resource.RLIMIT_AS)
    resource.prlimit(box.process.pid, resource.RLIMIT_AS, (760 * MIB, limits[1]))  # Two threads.
    with contextlib.ExitStack() as crowd:
        for connection in idle_crowd(box, crowd, 6)[-2:]:
            connection.close()
        wait_until(lambda: box.threads() == 1)
        for _ in range(2):
            crowd.enter_context(box.connect()).sendall(HEALTH[:9])
        refusal = exchange(box, post())
        assert refusal.status == 503 and b"no more threads" in refusal.data
        box.reload()
        assert "nothing has changed: the system gives frouter no more threads" in box.stderr
    wait_until(lambda: box.threads() == 1)
    with contextlib.ExitStack() as crowd:
        idle_crowd(box, crowd, 2)
        box.reload()
        assert "reloaded" in box.stderr and text_of(box.chat("hello")) == "From upstream."
