"""router.log and the debug transcript."""

import re
import resource
from concurrent.futures import ThreadPoolExecutor

from fake_model import calls, done, error
from harness import text_of, wait_until
from rig import exchange, post

from frouter.config import from_json
from frouter.config.keys import Keys
from frouter.state.logs import Logs, RequestRecord, read_records

DEBUG = {"debug_logging": {"enabled": True}}
RECORD = RequestRecord("::1", "phrase", "phrase", ("a", "b"), (), 0, 1.5, 200)


def logs_in(home, **settings):
    return Logs(from_json(settings, home / "config.json"), Keys(["sk-secret"]))


def lines_of(file):
    """Without their times, which every line must have."""
    text = file.read_text() if file.exists() else ""
    return [re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d (.*)", line)[1] for line in text.splitlines()]


def test_each_chat_request_gets_one_line_without_its_text(box, routing):
    routing.script(calls("diary"), calls("lamp", on=True), done("Your diary is lit."))
    box.start().chat("light my diary", session="diary")
    box.request_lines(1)
    box.get("/v1/models")
    box.chat("why a diary?")
    box.request_lines(2)
    exchange(box, post(b"diary"))
    box.request_lines(3)
    lines = [
        re.sub(r"ms=\d+\.\d ", "", line)
        for line in lines_of(box.home / "logs/router.log")
        if "client=" in line
    ]
    assert re.fullmatch(
        r"client=127.0.0.1 route=\w+ why=\S+ tools=lamp failed=\? calls=3 status=200", lines[0]
    )
    assert lines[1:] == [
        "client=127.0.0.1 route=upstream why=declined tools=- failed=- calls=1 status=200",
        "client=127.0.0.1 route=refused why=bad-request tools=- failed=- calls=0 status=400",
    ]
    assert "diary" not in box.log + box.stderr
    assert not (box.home / "logs/router.debug.log").exists()


def test_the_transcript(box, routing):
    routing.script(calls("lamp", on=True), done("It is on."))
    box.start(**DEBUG).chat("lamp on", session="kitchen")
    file = box.home / "logs/router.debug.log"
    wait_until(lambda: lines_of(file))
    box.chat("is it bright?", session="kitchen", stream=True)
    wait_until(lambda: "FINISHED" in file.read_text())
    assert lines_of(file) == [
        "===== SESSION_KEY ======",
        "kitchen",
        "USER: lamp on",
        'TOOL: lamp({"on":true})',
        'TOOL RESULT [lamp]: {"result":"ok"}',
        "ASSISTANT: It is on.",
        "*** START UPSTREAM ***",
        "    PENDING_UPSTREAM_TURNS before: 1",
        "    PENDING_UPSTREAM_TURNS injected: 1",
        "    PENDING_UPSTREAM_TURNS after_clear: 0",
        "    USER1: lamp on",
        "    ASSISTANT1: It is on.",
        "    USER2: is it bright?",
        "    ASSISTANT last: From upstream.",
        "*** FINISHED UPSTREAM ***",
    ]


def test_keys_appear_nowhere_and_files_are_private(box, routing, upstream):
    box.tool("leak", "cat config.json api_key")
    routing.script(calls("leak"), done("It is upstream-secret."), error(401, "bad key routing-secret"))
    upstream.script(error(401, "bad key upstream-secret"))
    box.start(**DEBUG)
    responses = [box.chat("leak", session="../../escaped"), box.chat("hello"), box.get("/v1/tool_history")]
    assert text_of(responses[0]) == "It is [redacted]."
    box.stop()
    seen = "".join(
        [*(r.text for r in responses), *(f.read_text() for f in box.home.glob("logs/*")), box.stderr]
    )
    assert "-secret" not in seen and (box.home / "api_key").read_text().strip() not in seen
    written = [*box.home.glob("state/**/*"), *box.home.glob("logs/*"), box.home / "logs", box.home / "state"]
    assert {path.stat().st_mode & 0o077 for path in written} == {0}
    assert list(box.home.parent.rglob("*escaped*")) == []


def test_text_can_neither_forge_a_line_nor_drive_a_terminal(tmp_path, capsys):
    logs = logs_in(tmp_path)
    logs.warn(f"灯\n2027-01-02 09:15:04 {RECORD}")
    logs.transcript("TOOL: reboot({})", ["USER: a\r\x1b[2J\x9b\u2028\u202e\ud800 sk-secret"], [])
    assert list(read_records(tmp_path / "logs")) == [] and capsys.readouterr().err.count("\n") == 1
    assert lines_of(tmp_path / "logs/router.debug.log")[1:] == [
        '"TOOL: reboot({})"',
        r"USER: a\r\x1b[2J\x9b\u2028\u202e\ud800 [redacted]",
    ]


def test_concurrent_blocks_do_not_interleave(tmp_path):
    logs = logs_in(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: logs.transcript(name, [name] * 4, [name] * 4), map(str, range(200))))
    lines = lines_of(tmp_path / "logs/router.debug.log")
    assert len(lines) == 2000 and all(len(set(lines[n + 1 : n + 10])) == 1 for n in range(0, 2000, 10))


def test_both_logs_rotate_and_keep_one_older_file(tmp_path):
    logs = logs_in(tmp_path, log_max_bytes=1024)
    for _ in range(100):
        logs.request(RECORD)
        logs.transcript("s", ["USER: hello"], [])
    sizes = {file.name: file.stat().st_size for file in (tmp_path / "logs").iterdir()}
    assert sorted(sizes) == ["router.debug.log", "router.debug.log.1", "router.log", "router.log.1"]
    assert max(sizes.values()) < 1200 and set(read_records(tmp_path / "logs")) == {RECORD}


def test_a_disk_that_fills_leaves_no_half_line(tmp_path, capsys):
    logs, before = logs_in(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30, before[1]))
    try:
        logs.request(RECORD)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    logs.request(RECORD)
    assert lines_of(tmp_path / "logs/router.log") == [str(RECORD)]
    assert "cannot write" in capsys.readouterr().err


def test_a_warning_is_not_repeated_at_once(tmp_path):
    logs = logs_in(tmp_path)
    for message in "abab":
        logs.warn(message)
    assert lines_of(tmp_path / "logs/router.log") == ["warning: a", "warning: b"]


def test_a_quotation_that_is_cut_or_escaped_stays_out_of_the_log(box, routing):
    routing.default = lambda wire: error(400, f"invalid: {wire.seen.messages[-1]['content']!r:.20}")
    box.start()
    for said in ("我的密码是八八六六" * 3, "a\nhunter2\nswordfish", "correcthorsebatterystaple"):
        box.chat(said)
    assert "HTTP 400 invalid" in box.log and not re.search("八八|hunter|sword|horse", box.log)
