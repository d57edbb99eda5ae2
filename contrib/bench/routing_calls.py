"""Routing calls a task, with a scripted (simulated) model that makes exactly the calls that a case lists.

A case's optional "rounds" groups the indexes of calls that do not depend on each other.
"""

import argparse
import itertools
import json
import tempfile
import threading
from pathlib import Path
from statistics import mean

import scripted
import servers
from client import chat_body
from plain import Plain
from real_model import SCRIPT
from report import Report

from frouter.proposers.model.prompts import COMPLETE, warm_up_message


class Obedient(scripted.Handler):
    def answer_as_router(self, body):
        messages, server = body["messages"], self.server
        server.routing_calls += messages[-1]["content"] not in server.warm_ups
        case = server.cases.get(messages[1]["content"])
        made = sum(message["role"] == "tool" for message in messages)
        if COMPLETE in messages[-1]["content"] or "tools" not in body:
            message = {"content": COMPLETE}
        elif case and made == len(case["calls"]):
            message = {
                "content": f"Done.\n{COMPLETE}"
                if server.inline and COMPLETE in messages[0]["content"]
                else "Done."
            }
        else:
            message = {"content": None, "tool_calls": _next_calls(case, made, body) if case else None}
        first_token = {"token": "<tool_call>", "logprob": 0}
        logprobs = {"content": [first_token]} if server.logprobs and body.get("logprobs") else None
        self.send_message({k: v for k, v in message.items() if v}, "stop", body.get("stream"), logprobs)


def _next_calls(case, made, body):
    together = next(group for group in case.get("rounds", [range(len(case["calls"]))]) if made in group)
    indexes = [made] if body.get("parallel_tool_calls") is False else together
    functions = [
        {**case["calls"][n], "arguments": json.dumps(case["calls"][n]["arguments"])} for n in indexes
    ]
    return [
        {"id": f"call{n}", "type": "function", "function": f} for n, f in zip(indexes, functions, strict=True)
    ]


def count(model, send):
    counts = []
    for say in model.cases:
        before = model.routing_calls
        if not send(say):
            raise SystemExit(f"not answered locally: {say}")
        counts.append(model.routing_calls - before)
    return float(mean(counts))


def measure(model, functions, home):
    url, port = f"http://127.0.0.1:{model.server_address[1]}/v1", servers.free_port()
    servers.write_tools(home, [{**function, "script": SCRIPT} for function in functions])
    rounds = 1 + max(len(case.get("rounds", [0])) for case in model.cases.values())
    settings = {
        "listen_port": port,
        "routing": {"base_url": url, "model": "small"},
        "max_tool_rounds": rounds,
    }
    (home / "config.json").write_text(json.dumps(settings))
    plain = Plain(url, "small", functions, home / f"scripts/{functions[0]['name']}.sh")
    with (
        servers.Server([*servers.FROUTERD, "--config", home / "config.json"], port, home) as daemon,
        daemon.client() as client,
    ):
        servers.eventually(lambda: client.get("/ready").status == 200, 30)
        return {
            "plain": count(model, lambda say: plain.handle(say).is_local),
            "frouter": count(model, lambda say: client.chat(chat_body(say)).route == "function"),
            "frouter, repeated": count(model, lambda say: client.chat(chat_body(say)).route == "memory"),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", type=Path, help="a functions.jsonl")
    parser.add_argument("cases", type=Path, help="sentences, as `frouterd eval` reads them")
    options = parser.parse_args()
    functions, cases = (
        [json.loads(line) for line in path.read_text().splitlines() if line]
        for path in (options.functions, options.cases)
    )
    model = scripted.Server(("127.0.0.1", 0), Obedient)
    model.cases = {case["say"]: case for case in cases if case["calls"]}
    model.warm_ups = [warm_up_message(functions[0]["name"])]
    threading.Thread(target=model.serve_forever, daemon=True).start()
    rows = []
    for model.logprobs, model.inline in itertools.product((False, True), repeat=2):
        with tempfile.TemporaryDirectory(prefix="frouter-bench-") as home:
            kind = {
                "Guard's probe": "yes" if model.logprobs else "no",
                "Verdict": "inline" if model.inline else "asked for",
            }
            rows.append(kind | measure(model, functions, Path(home)))
    Report().table(
        "Routing calls a task", f"Mean of {len(model.cases)} tasks, scripted (simulated) model.", rows
    )


if __name__ == "__main__":
    main()
