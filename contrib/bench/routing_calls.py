"""Routing calls a task, with a scripted (simulated) model that makes exactly the calls that a case lists.

A case's optional "rounds" groups the indexes of calls that do not depend on each other.
"""

import argparse
import itertools
import json
from pathlib import Path

import checkout  # noqa: F401
from fake_model import Says, done
from harness import ROUTE
from lab import Lab
from plain import Plain
from report import Report

from frouter.proposers.model.prompts import COMPLETE


def following(cases, is_inline):
    def reply(wire):
        body, messages = wire.seen.body, wire.seen.messages
        if COMPLETE in messages[-1]["content"] or "tools" not in body:
            return COMPLETE
        case, made = cases[messages[1]["content"]], sum(message["role"] == "tool" for message in messages)
        if made == len(case["calls"]):
            return done() if is_inline and COMPLETE in messages[0]["content"] else "Done."
        together = next(group for group in case.get("rounds", [range(len(case["calls"]))]) if made in group)
        calls = [case["calls"][n] for n in ([made] if body.get("parallel_tool_calls") is False else together)]
        return Says(calls=[(call["name"], call["arguments"]) for call in calls])

    return reply


def measure(lab, functions, cases):
    def mean_calls(is_answered):
        before = lab.routing.count
        if missed := list(itertools.filterfalse(is_answered, cases)):
            raise SystemExit(f"not answered as planned: {missed}")
        return (lab.routing.count - before) / len(cases)

    rounds = 1 + max(len(case.get("rounds", [0])) for case in cases.values())
    box = lab.box(functions).start(upstream=None, max_tool_rounds=rounds)
    plain = Plain(lab.routing.url, "small", functions, box.home / f"scripts/{functions[0]['name']}.sh")
    return {
        "plain": mean_calls(lambda say: plain.handle(say).is_local),
        "frouter": mean_calls(lambda say: box.chat(say).headers.get(ROUTE) == "function"),
        "frouter, repeated": mean_calls(lambda say: box.chat(say).headers.get(ROUTE) == "memory"),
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
    cases, rows = {case["say"]: case for case in cases if case["calls"]}, []
    for logprobs, is_inline in itertools.product((False, True), repeat=2):
        with Lab() as lab:
            lab.routing.logprobs, lab.routing.default = logprobs, following(cases, is_inline)
            kind = {"Logprobs": "yes" if logprobs else "no", "Verdict": "inline" if is_inline else "asked"}
            rows.append(kind | measure(lab, functions, cases))
    Report().table("Routing calls a task", f"Mean of {len(cases)} tasks, scripted (simulated) model.", rows)


if __name__ == "__main__":
    main()
