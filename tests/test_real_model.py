"""Against a real tool-calling model. Opt in with FROUTER_TEST_MODEL_URL.

FROUTER_TEST_MODEL and FROUTER_TEST_MODEL_KEY name the model and its key where the server needs them.
FROUTER_TEST_MCP_TIME, the path of an mcp-server-time, adds a question through MCP. With -s the
transcripts are printed.
"""

import os

import pytest
import requests
from harness import ROUTE, wait_until

from frouter import create_executor

URL = os.environ.get("FROUTER_TEST_MODEL_URL")
MODEL = {
    "base_url": URL,
    "model": os.environ.get("FROUTER_TEST_MODEL", "default"),
    "api_key": os.environ.get("FROUTER_TEST_MODEL_KEY"),
}
pytestmark = pytest.mark.skipif(not URL, reason="FROUTER_TEST_MODEL_URL is not set")


def takes(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def pass_on(wire):
    """The scripted server stands in between, only to see what the real one is asked."""
    headers = {name: wire.seen.headers.get(name) for name in ("authorization", "content-type")}
    answer = requests.post(f"{URL}/chat/completions", wire.seen.raw, headers=headers, timeout=180)
    wire.send_head(
        answer.status_code,
        {"Content-Type": answer.headers["Content-Type"], "Content-Length": len(answer.content)},
    )
    wire.wfile.write(answer.content)


def start(box, **settings):
    openai = pytest.importorskip("openai")
    box.routing.default = box.routing.warm_up_reply = pass_on
    box.start(
        wait_for_model=False,
        routing={**MODEL, "base_url": box.routing.url},
        routing_timeout_s=60,
        debug_logging={"enabled": True},
        **settings,
    )
    wait_until(lambda: box.get("/ready").ok, 180)
    return openai.OpenAI(base_url=f"{box.url}/v1", api_key="none").chat.completions.with_raw_response


def say(chat, text, session, **more):
    raw = chat.create(
        model="function-router", messages=[{"role": "user", "content": text}], user=session, **more
    )
    answer = raw.parse()
    if more.get("stream"):
        return raw.headers[ROUTE], "".join(chunk.choices[0].delta.content or "" for chunk in answer)
    return raw.headers[ROUTE], answer.choices[0].message.content


def show_transcript(box, requests):
    box.request_lines(requests)
    box.stop()
    print((box.home / "logs/router.debug.log").read_text(), box.log, sep="\n")


def test_commands_context_and_a_general_question(box, upstream):
    level = takes(percent={"type": "integer", "minimum": 0, "maximum": 100})
    box.tool("set_volume", description="Set the speaker volume.", parameters=level)
    box.tool("get_uptime", "echo '{\"days\": 12}'", description="Tell how long this box has been running.")
    chat = start(box)

    route, reply = say(chat, "Set the volume to 30", "one")
    assert (route, box.runs) == ("function", ['set_volume {"percent":30}']) and reply
    route, reply = say(chat, "Set the volume to 55", "two", stream=True)
    assert (route, box.runs[1:]) == ("function", ['set_volume {"percent":55}']) and reply
    say(chat, "retry", "one")
    context = box.routing.requests[-1].messages
    assert [m["content"] for m in context if m["role"] == "user"][:2] == ["Set the volume to 30", "retry"]
    # A weak model can be too unsure of "retry" to get past the guard.
    assert box.runs[2:] in ([], ['set_volume {"percent":30}'])
    runs = box.runs
    assert say(chat, "Who wrote Moby Dick?", "two") == ("upstream", "From upstream.")
    assert box.runs == runs
    show_transcript(box, 4)


def test_the_library_answers_from_a_host_tool_in_two_turns():
    weather = {
        "name": "get_weather",
        "description": "The weather in a city.",
        "parameters": takes(city={"type": "string"}),
    }
    executor = create_executor(
        backend="router-tools",
        tools=[{"type": "function", "function": weather}],
        execute_tool_call=lambda name, arguments, task: {
            "city": arguments["city"],
            "sky": "sunny",
            "celsius": 21,
        },
        extra_body={"temperature": 0},
        **MODEL,
    )
    result = executor.execute("What is the weather in Paris?")
    print(result)
    assert (result.turns, result.stop_reason) == (2, "answered")
    assert "Paris" in result.tool_calls[0].arguments["city"] and "21" in result.content


@pytest.mark.skipif("FROUTER_TEST_MCP_TIME" not in os.environ, reason="FROUTER_TEST_MCP_TIME is not set")
def test_the_time_in_another_city_comes_through_mcp(box):
    box.tool("get_uptime", description="Tell how long this box has been running.")
    chat = start(
        box,
        mcp_servers={"time": {"command": os.environ["FROUTER_TEST_MCP_TIME"], "tools": ["get_current_time"]}},
    )
    wait_until(lambda: box.get("/health").json()["tools_loaded"] == 3 and box.get("/ready").ok, 180)
    route, reply = say(chat, "What is the current time in Tokyo?", "one")
    show_transcript(box, 1)
    assert (route, box.request_lines(1)[0]["tools"]) == ("function", "time__get_current_time") and reply
