"""frouter beside the plain flow, on a real routing model: how often it is right, and how fast.

The tools are stand-ins that print a result and do nothing, and the upstream is scripted.
"""

import argparse
import contextlib
import json
import time
from collections import Counter
from pathlib import Path
from statistics import median

import checkout  # noqa: F401
from harness import ROUTE
from lab import Lab, until_ready
from plain import Plain
from report import Report, hardware

from frouter.cli import scoring
from frouter.models.answers import read_completion
from frouter.tools.tool import Tool


class Bench(Lab):
    def __init__(self, options):
        super().__init__()
        self.options = options
        self.functions = [json.loads(line) for line in options.functions.read_text().splitlines() if line]
        self.tools = {f["name"]: Tool(**f, run=None) for f in self.functions}
        self.cases = scoring.read_cases(options.cases, self.tools)
        script = self.configured().home / f"scripts/{next(iter(self.tools))}.sh"
        self.plain = Plain(options.url, options.model, self.functions, script)

    def configured(self, **keys):
        box = self.box({**function, **keys} for function in self.functions)
        routing = {"base_url": self.options.url, "model": self.options.model}
        box.configure(routing=routing, routing_timeout_s=self.options.timeout)
        return box

    @contextlib.contextmanager
    def frouter(self, **keys):
        """Gives a function from a sentence to its route and its seconds."""
        box = until_ready(self.configured(**keys).launch(wait_for_model=False))
        yield lambda say: timed(lambda: box.chat(say, timeout=600).headers.get(ROUTE))
        box.stop()


def timed(action):
    started = time.perf_counter()
    return action(), time.perf_counter() - started


def accuracy(bench, report):
    bench.plain.warm_up()
    plain, declined = Counter(), {}
    for case in bench.cases:
        message, seconds = timed(lambda case=case: bench.plain.first_answer(case.say))
        calls = read_completion({"choices": [{"message": message}]}, bench.tools).calls[:1]
        plain[grade := scoring.grade(case, calls, bench.tools)] += 1
        plain["invented"] += grade == scoring.RIGHT and bool(scoring.invented(case, calls, bench.tools))
        if grade == scoring.LEFT_ALONE:
            declined[case.say] = seconds
    ours = json.loads(bench.configured().cli("eval", bench.options.cases, "--json", timeout=None).stdout)
    plain.update({whole: ours[whole] for whole in ("commands", "non_commands")})
    measures = (
        ("Non-commands acted on", "acted_on", "non_commands"),
        ("Commands right", "right", "commands"),
        ("Of those, with an invented value", "invented", "right"),
        ("Commands with a wrong action", "wrong_action", "commands"),
        ("Commands left to the upstream", "missed", "commands"),
    )
    rows = [
        {"Measure": title}
        | {
            name: f"{n[part]} of {n[whole]} ({n[part] / max(1, n[whole]):.0%})"
            for name, n in (("plain", plain), ("frouter", ours))
        }
        for title, part, whole in measures
    ]
    note = f"{ours['model_failures']} calls failed. `frouterd eval` suggests {ours['suggested_confidence']}."
    report.table("Decisions", note, rows)
    report.table(
        "Thresholds",
        "From `frouterd eval`.",
        [{k: str(v) for k, v in row.items()} for row in ours["thresholds"]],
    )
    if declined:
        with bench.frouter() as ask:
            waits = [(declined[say], answer[1]) for say in declined if (answer := ask(say))[0] == "upstream"]
        note = f"Over all non-commands frouter's median is {ours['median_seconds']['non_commands']} s."
        report.table("Wait before the upstream", note, [_row("Declined by both", waits)])


def speed(bench, report):
    commands = [case.say for case in bench.cases if case.calls][: bench.options.commands]
    bench.plain.warm_up()
    plain = {say: timed(lambda say=say: bench.plain.handle(say)) for say in commands}
    rows = []
    for title, keys in (("", {}), (", `reply` templates", {"reply": "Done."})):
        with bench.frouter(**keys) as ask:
            for time_of, route in (("First time", "function"), ("Repeated", "memory")):
                answers = {say: ask(say) for say in commands}
                pairs = [
                    (plain[say][1], seconds)
                    for say, (how, seconds) in answers.items()
                    if how == route and plain[say][0].calls
                ]
                rows.append(_row(time_of + title, pairs))
    local = sum(handled.is_local for handled, _ in plain.values())
    note = f"Those of {len(commands)} commands that frouter answered locally. Plain did so for {local}."
    report.table("Seconds a command", note, rows)


def _row(title, pairs):
    plain, ours = map(median, zip(*pairs, strict=True)) if pairs else (float("nan"),) * 2
    return {
        "Median": title,
        "n": len(pairs),
        "plain": plain,
        "frouter": f"{ours:.3f}",
        "Times faster": plain / ours,
    }


def main():
    sections = {"accuracy": accuracy, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", type=Path, help="a functions.jsonl")
    parser.add_argument("cases", type=Path, help="sentences, as `frouterd eval` reads them")
    parser.add_argument("--url", required=True, help="the routing model's base URL")
    parser.add_argument("--model", default="default")
    parser.add_argument("--commands", type=int, default=20, help="how many to time (default: 20)")
    parser.add_argument("--timeout", type=float, default=10, help="routing_timeout_s (default: 10)")
    parser.add_argument("--only", choices=sections)
    options = parser.parse_args()
    with Bench(options) as bench:
        for name, section in sections.items():
            if options.only in (None, name):
                section(bench, Report())
    print(f"\nHardware: {hardware()}")


if __name__ == "__main__":
    main()
