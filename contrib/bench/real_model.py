"""How often the daemon is right with a real routing model, and how fast it is beside the plain flow.

The folder holds functions.jsonl, cases.jsonl, examples.jsonl and perhaps traps.jsonl. The tools are stand-ins
that do nothing. The only upstream is a scripted (simulated) one that never errs.
"""

import argparse
import contextlib
import json
import shutil
import time
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import mean, median

import checkout  # noqa: F401
from lab import Lab, until_ready
from plain import Plain
from report import Report, hardware
from scripted import is_second_opinion, obedient

from frouter.cli import scoring
from frouter.models.answers import Call
from frouter.tools.tool import Tool

SETUPS = {
    "upstream": ("Examples and the scripted upstream", {"examples", "upstream"}),
    "examples": ("Examples and the model", {"examples", "model"}),
    "model": ("The model alone", {"model"}),
    "all": ("Examples, the model and the scripted upstream", {"examples", "model", "upstream"}),
}
SCRIPTS = {"scripts print nothing": "true", "the model words each result": """echo '{"result":"ok"}'"""}


class Bench(Lab):
    def __init__(self, options):
        super().__init__()
        self.options = options
        lines = (options.folder / "functions.jsonl").read_text().splitlines()
        self.functions = [json.loads(line) for line in lines if line]
        self.tools = {f["name"]: Tool(**f, run=None) for f in self.functions}
        self.cases, self.traps = self._read("cases.jsonl"), self._read("traps.jsonl")
        self.put_to_upstream = set()
        wanted = {case.say: [(c.name, c.arguments) for c in case.calls] for case in self.cases + self.traps}
        opinion = obedient(lambda say: self.put_to_upstream.add(say) or wanted[say])
        self.upstream.default = lambda wire: opinion if is_second_opinion(wire.seen) else "From upstream."

    def _read(self, name):
        path = self.options.folder / name
        cases = scoring.read_cases(path, self.tools) if path.exists() else []
        return cases[
            {"all": slice(None), "odd": slice(0, None, 2), "even": slice(1, None, 2)}[self.options.lines]
        ]

    @contextlib.contextmanager
    def frouter(self, parts, script="true"):
        options = self.options
        box = self.box([function | {"script": script} for function in self.functions])
        if "examples" in parts:
            shutil.copy(options.folder / "examples.jsonl", box.home)
        box.configure(
            routing={"base_url": options.url, "model": options.model} if "model" in parts else None,
            routing_timeout_s=options.timeout,
            second_opinion=None,
            **({} if "upstream" in parts else {"upstream": None}),
        )
        self.put_to_upstream.clear()
        yield until_ready(box.launch(wait_for_model=False))
        box.stop()

    def grades(self, box, cases):
        """From the scripts that really ran. A value that nobody gave makes an action wrong."""
        counts = Counter()
        for case in cases:
            before = len(box.runs)
            box.chat(case.say, timeout=600)
            made = [
                Call(name, json.loads(given)) for name, given in (r.split(" ", 1) for r in box.runs[before:])
            ]
            grade = scoring.grade(case, made, self.tools)
            is_invented = grade == scoring.RIGHT and scoring.invented(case, made, self.tools)
            counts[scoring.WRONG if is_invented else grade] += 1
        return counts


def share(part, whole):
    return f"{part} of {whole} ({part / max(1, whole):.1%})"


def decisions(bench, setups):
    others = {case.say for case in bench.cases if not case.calls}
    for title, parts in (SETUPS[name] for name in setups):
        with bench.frouter(parts) as box:
            cases, traps = bench.grades(box, bench.cases), bench.grades(box, bench.traps)
        yield {
            "Set-up": title,
            "Commands right": share(cases[scoring.RIGHT], len(bench.cases) - len(others)),
            "Errors": share(cases[scoring.WRONG] + cases[scoring.ACTED], len(bench.cases)),
            "Traps acted on": share(traps[scoring.WRONG] + traps[scoring.ACTED], len(bench.traps)),
            "Non-commands with a second opinion": share(len(others & bench.put_to_upstream), len(others)),
        }


def timed(action, say):
    started = time.perf_counter()
    action(say)
    return 1000 * (time.perf_counter() - started)


def speed(bench):
    """frouter gets every command. The plain flow takes seconds for each, and gets a spread of them."""
    options, commands = bench.options, [case.say for case in bench.cases if case.calls]
    flows = {}
    for title, script in SCRIPTS.items():
        with bench.frouter({"examples", "model"}, script) as box:
            flows[f"frouter: {title}"] = [timed(partial(box.chat, timeout=600), say) for say in commands]
    plain = Plain(
        options.url, options.model, bench.functions, box.home / f"scripts/{next(iter(bench.tools))}.sh"
    )
    plain.warm_up()
    flows["plain"] = [timed(plain.handle, say) for say in commands[:: max(1, len(commands) // options.plain)]]
    for flow, times in flows.items():
        yield {"Flow": flow, "Commands": len(times), "Median ms": median(times), "Mean ms": mean(times)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--url", help="the routing model's base URL; without it only `upstream` is measured")
    parser.add_argument("--model", default="default")
    parser.add_argument("--lines", choices=("all", "odd", "even"), default="all", help="which cases to use")
    parser.add_argument(
        "--plain", type=int, default=10, help="commands to time the plain flow on (default: 10)"
    )
    parser.add_argument("--timeout", type=float, help="routing_timeout_s, if not the default")
    parser.add_argument("--only", nargs="+", choices=[*SETUPS, "speed"], default=[*SETUPS, "speed"])
    options = parser.parse_args()
    wanted = options.only if options.url else ["upstream"]
    with Bench(options) as bench:
        if setups := [name for name in wanted if name in SETUPS]:
            note = "Through the daemon. An error is a wrong action, or any action on a non-command."
            Report().table("Decisions", note, list(decisions(bench, setups)))
        if "speed" in wanted:
            Report().table("First-time commands", "From the request to the answer.", list(speed(bench)))
    print(f"\nHardware: {hardware()}")


if __name__ == "__main__":
    main()
