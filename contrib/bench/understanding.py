#!/usr/bin/env python3
"""How well the matcher alone understands labelled sentences, through the daemon.

FOLDER has a folder for each set, with functions.jsonl, examples.jsonl, cases.jsonl and perhaps traps.jsonl.
"""

import argparse
import json
import shutil
import statistics
import time
from collections import Counter
from pathlib import Path

import checkout  # noqa: F401
from harness import ROUTE
from lab import Lab, until_ready
from report import Report

from frouter.cli import scoring
from frouter.models.answers import Call
from frouter.proposers.model.prompts import DECLINE
from frouter.tools.tool import Tool

HALVES = {"odd": slice(0, None, 2), "even": slice(1, None, 2), "all": slice(None)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument("--lines", choices=HALVES, default="even", help="the cases to score")
    parser.add_argument("--questions", type=Path, help="ordinary questions, one a line")
    parser.add_argument("--ignore-words", nargs="*", default=[], help="wake words")
    options, report, scores, costs = parser.parse_args(), Report(), [], []
    for folder in sorted(path.parent for path in options.folder.glob("*/examples.jsonl")):
        with Lab() as lab:
            lab.routing.default = DECLINE  # It only shows who would have been asked.
            declared = [json.loads(line) for line in (folder / "functions.jsonl").read_text().splitlines()]
            box = lab.box([tool | {"reply": "Done."} for tool in declared])
            costs.append({"Set": folder.name, **learn(box, folder, options.ignore_words)})
            tools = {tool["name"]: Tool(**tool, run=None) for tool in declared}
            files = [file for file in (folder / "cases.jsonl", folder / "traps.jsonl") if file.exists()]
            sets = {file.stem: scoring.read_cases(file, tools)[HALVES[options.lines]] for file in files}
            if options.questions:
                sets["questions"] = [
                    scoring.Case(say, (), 0) for say in options.questions.read_text().splitlines()
                ]
            scores += [{"Set": f"{folder.name} {name}", **score(box, sets[name], tools)} for name in sets]
    note = "An error is a wrong action, or any action on a non-command. Ruled out and lost: no routing call."
    report.table(f"Understanding, on {options.lines} lines", note, scores)
    report.table("Learning", "Beyond a start without examples, against scripted (simulated) models.", costs)
    report.finish()


def learn(box, folder, ignore_words):
    def start():
        until_ready(box.launch(wait_for_model=False))
        return box.cpu_s(), box.peak_mb()

    box.configure(ignore_words=ignore_words, route_memory={"enabled": False})
    bare = start()
    box.stop()
    shutil.copy(folder / "examples.jsonl", box.home)
    first = start()
    box.stop()
    again = start()
    return {
        "Examples": len((folder / "examples.jsonl").read_text().splitlines()),
        "CPU s": first[0] - bare[0],
        "Peak MB": first[1] - bare[1],
        "CPU s at a restart": again[0] - bare[0],
        "Peak MB at a restart": again[1] - bare[1],
    }


def score(box, cases, tools):
    grades, unasked, ms = Counter(), Counter(), []
    for number, case in enumerate(cases):
        runs, asked, started = len(box.runs), box.routing.count, time.perf_counter()
        # A session of its own, so that it is neither a follow-up nor a retry.
        if box.chat(case.say, f"{id(cases)}-{number}").headers[ROUTE] == "learned":
            ms.append((time.perf_counter() - started) * 1000)
        made = [
            Call(name, json.loads(given)) for name, given in (run.split(" ", 1) for run in box.runs[runs:])
        ]
        grades[grade := scoring.grade(case, made, tools)] += 1
        unasked[grade] += box.routing.count == asked
    commands = sum(bool(case.calls) for case in cases)
    return {
        "Commands right": share(grades[scoring.RIGHT], commands),
        "Errors": share(grades[scoring.WRONG] + grades[scoring.ACTED], len(cases)),
        "Non-commands ruled out": share(unasked[scoring.LEFT_ALONE], len(cases) - commands),
        "Commands lost": share(unasked[scoring.MISSED], commands),
        "Median ms, with the script": statistics.median(ms) if ms else "-",
    }


def share(part, whole):
    return f"{part} of {whole} ({part / whole:.1%})" if whole else "-"


if __name__ == "__main__":
    main()
