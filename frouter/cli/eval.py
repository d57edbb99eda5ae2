"""frouterd eval"""

import argparse
import sys
import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from frouter.app import App
from frouter.cli import local, scoring
from frouter.cli.home import load_config
from frouter.cli.output import Failure, counted, show, show_json
from frouter.cli.scoring import ACTED, LEFT_ALONE, MISSED, RIGHT, WRONG, Case
from frouter.cli.stats import percentile
from frouter.config import RouteMemory, SecondOpinion
from frouter.config.userfiles import ConfigError
from frouter.loop import valid_calls
from frouter.models.answers import Call, Completion
from frouter.text import Json, printable

_MODEL_FAILURES = ("routing-error", "routing-timeout")


@dataclass(frozen=True)
class Trial:
    case: Case
    calls: list[Call]
    why: str
    confidence: float | None
    seconds: float
    grade: str
    invented: list[str]


def run(options: argparse.Namespace) -> int:
    # Without remembered routes, since these are the figures for a first time.
    config = replace(
        load_config(options), route_memory=RouteMemory(False), second_opinion=SecondOpinion(False)
    )
    loose, logs = replace(config, routing_confidence=scoring.THRESHOLDS[0]), local.Unlogged(config)
    with local.opened(config, logs) as app, local.opened(loose, logs) as lenient:
        local.connect(app)
        local.connect(lenient)
        tools = app.router.tools
        try:
            cases = scoring.read_cases(Path(options.file), tools)
        except ConfigError as error:  # The config is fine, so its exit status would mislead.
            raise Failure(str(error)) from None
        if (silence := local.warm_up(app)) and silence.status is None:
            raise Failure(f"the routing model does not answer ({silence}); run `frouterd check`")
        local.warm_up(lenient)
        trials, unguarded = [], []
        for number, case in enumerate(cases, 1):
            trials.append(trial := _try(app, case))
            _show_progress(number, len(cases))
            if lenient.model and lenient.model.reports_confidence:
                unguarded.append(_try(lenient, case) if _hides_something(trial, app) else trial)
    report = _report(trials, unguarded)
    if options.json:
        show_json(report)
    else:
        show(_as_text(report, app.model.threshold if app.model else 0))
    if report["model_failures"]:
        raise Failure(
            f"the routing model failed on {counted(report['model_failures'], 'case')}; run `frouterd check`"
        )
    return 0


def _try(app: App, case: Case) -> Trial:
    started = time.monotonic()
    task, step = local.first_step(app, case.say)
    seconds = time.monotonic() - started
    calls = valid_calls(step.calls if isinstance(step, Completion) else (), app.router.tools)
    grade = scoring.grade(case, calls, app.router.tools)
    invented = scoring.invented(case, calls, app.router.tools) if grade == RIGHT else []
    why = task.route if isinstance(step, Completion) else step.why
    return Trial(case, calls, why, task.confidence, seconds, grade, invented)


def _hides_something(trial: Trial, app: App) -> bool:
    """Whether another threshold could have led to something that this trial does not show."""
    if app.config.routing_confidence == 0:
        return trial.why == "function"
    return trial.why == "doubtful" and (trial.confidence or 0) >= scoring.THRESHOLDS[0]


def _show_progress(done: int, total: int) -> None:
    if sys.stderr.isatty():
        print(f"\r{done}/{total}", end="\n" if done == total else "", file=sys.stderr, flush=True)
    elif done % 10 == 0 or done == total:
        print(f"{done}/{total}", file=sys.stderr)


def _report(trials: list[Trial], unguarded: list[Trial]) -> Json:
    counts = Counter(trial.grade for trial in trials)
    commands, others = ([t.seconds for t in trials if bool(t.case.calls) is kind] for kind in (True, False))
    graded = [(t.grade, 1.0 if t.confidence is None else t.confidence) for t in unguarded]
    return {
        "commands": len(commands),
        "non_commands": len(others),
        **{grade: counts[grade] for grade in (RIGHT, MISSED, WRONG, LEFT_ALONE, ACTED)},
        "invented": sum(bool(trial.invented) for trial in trials),
        "model_failures": sum(trial.why in _MODEL_FAILURES for trial in trials),
        "median_seconds": {
            name: round(percentile(sorted(seconds), 50), 3) if seconds else None
            for name, seconds in (("commands", commands), ("non_commands", others))
        },
        "thresholds": [
            {"routing_confidence": t, **{g: scoring.counts_at(t, graded)[g] for g in (RIGHT, WRONG, ACTED)}}
            for t in (scoring.THRESHOLDS if graded else ())
        ],
        "suggested_confidence": scoring.best_threshold(graded) if graded and commands and others else None,
        "errors": [
            {
                "kind": "invented" if trial.invented else trial.grade,
                "say": trial.case.say,
                "expected": list(map(str, trial.case.calls)),
                "got": list(map(str, trial.calls)),
                "why": trial.why,
                "confidence": trial.confidence,
            }
            for trial in trials
            if trial.invented or trial.grade in (MISSED, WRONG, ACTED)
        ],
    }


def _as_text(report: Json, current: float) -> str:
    def row(label: str, key: str, whole: str) -> str:
        share = f"{report[key] / report[whole]:.0%}" if report[whole] else "-"
        return f"{label:26}{report[key]:5} of {report[whole]:<5}{share:>4}"

    lines = []
    for error in report["errors"]:
        sure = "" if error["confidence"] is None else f", {error['confidence']:.3f} sure"
        lines += [
            f"{error['kind'].replace('_', ' ')}: {printable(error['say'])}",
            f"    expected {' '.join(error['expected']) or 'no call'}",
            f"    got      {' '.join(error['got']) or 'no call'} ({error['why']}{sure})",
        ]
    lines += [
        "",
        row("Commands right", RIGHT, "commands"),
        row("  with an invented value", "invented", RIGHT),
        row("Commands missed", MISSED, "commands"),
        row("Wrong action", WRONG, "commands"),
        row("Non-commands acted on", ACTED, "non_commands"),
        "Median seconds to decide: "
        + ", ".join(
            f"{s:.2f} for {n.replace('_', '-')}" for n, s in report["median_seconds"].items() if s is not None
        ),
        "",
    ]
    if not report["thresholds"]:
        return "\n".join(
            [*lines, "No routing_confidence to suggest: no routing server reported its confidence."]
        ).lstrip()
    lines.append("routing_confidence  right  wrong action  acted on")
    lines += [
        f"{t['routing_confidence']:18g}{t[RIGHT]:7}{t[WRONG]:14}{t[ACTED]:10}" for t in report["thresholds"]
    ]
    if report["suggested_confidence"] is None:
        return "\n".join(
            [*lines, "For a suggestion, the file needs both commands and non-commands."]
        ).lstrip()
    advice = f"Suggested routing_confidence: {report['suggested_confidence']:g} (now {current:g})"
    return "\n".join([*lines, f"{advice}, counting an unasked action as two misses."]).lstrip()
