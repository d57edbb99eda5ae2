"""The URLs other than chat."""

import re

from fake_model import calls, done, error
from harness import text_of, wait_until


def test_health_models_and_wrong_turns(box):
    box.start()
    assert box.get("/health").json() == {"status": "ok", "tools_loaded": 3}
    models = box.get("/v1/models").json()["data"]
    assert [model["id"] for model in models] == ["function-router", "upstream"]
    assert box.get("/v1/models/function-router").json() == models[0]
    for path, status in {"/v1/models/other": 404, "/v1/files": 404, "/v1/chat/completions": 405}.items():
        response = box.get(path)
        assert (response.status_code, set(response.json()["error"])) == (
            status,
            {"message", "type", "param", "code"},
        )
    assert box.http.delete(f"{box.url}/health").headers["Allow"] == "GET, HEAD"


def test_it_serves_at_once_and_is_ready_when_the_routing_model_is_warm(box, routing):
    working, routing.warm_up_reply = routing.warm_up_reply, error(503)
    box.start(wait_for_model=False)
    wait_until(lambda: routing.warm_ups)
    assert (box.get("/health").status_code, box.get("/ready").status_code) == (200, 503)
    routing.warm_up_reply = working
    wait_until(lambda: box.get("/ready").ok)
    assert text_of(box.chat("hello")) == "From upstream."
    warm_up, real = routing.warm_ups[-1], routing.requests[-1]
    assert (warm_up.messages[0], warm_up.body["tools"]) == (real.messages[0], real.body["tools"])
    assert not real.is_probe


def test_tool_history(box, routing):
    def history(query=""):
        return box.get(f"/v1/tool_history?{query}").json()["entries"]

    routing.script(calls("lamp", on=True), done(), calls("clock"), done())
    box.start()
    for said in ("lamp on", "time", "no tool"):
        box.chat(said, session="kitchen")
    new, old = history()
    assert old == {
        "timestamp": old["timestamp"],
        "session_key": "kitchen",
        "user_message": "lamp on",
        "tool_calls": [{"name": "lamp", "arguments": {"on": True}}],
        "tool_results": [{"name": "lamp", "ok": True, "result": '{"result":"ok"}'}],
        "tool_rounds": 1,
    }
    for query in ("limit=1", f"since={old['timestamp']}", f"since={old['timestamp'][:-1]}+00:00"):
        assert history(query) == [new]
    assert (history("since=1.5"), history("since=9999-01-01"), history("limit=0")) == ([new, old], [], [])
    for query in ("limit=-1", "limit=x", "since=yesterday", "since=%ff"):
        assert box.get(f"/v1/tool_history?{query}").status_code == 400
    box.restart()
    assert history() == [new, old]


def test_metrics_count_what_the_log_says_and_outlast_a_reload(box):
    box.tool("ping", phrases=["ping"], reply="Pong.")
    box.tool("jam", "exit 1", phrases=["jam"])
    box.start()
    for said in ("ping", "ping", "jam", "why?", []):
        box.chat(said)
    wait_until(lambda: 'route="refused"' in box.get("/metrics").text)
    box.reload()
    response = box.get("/metrics")
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    samples = dict(line.split(" ") for line in response.text.splitlines() if not line.startswith("#"))
    assert {
        'frouter_requests_total{route="phrase",status="200"}': "3",
        'frouter_requests_total{route="upstream",status="200"}': "1",
        'frouter_requests_total{route="refused",status="400"}': "1",
        'frouter_request_seconds_bucket{route="phrase",le="+Inf"}': "3",
        'frouter_request_seconds_count{route="phrase"}': "3",
        "frouter_routing_calls_total": "1",
        'frouter_tool_runs_total{tool="ping"}': "2",
        'frouter_tool_failures_total{tool="jam"}': "1",
    }.items() <= samples.items()
    families = tuple(re.findall(r"^# TYPE (\w+) (?:counter|histogram)$", response.text, re.MULTILINE))
    assert all(name.startswith(families) and float(value) >= 0 for name, value in samples.items())
