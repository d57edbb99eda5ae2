"""frouterd eval"""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from frouter.app import App
from frouter.cli import local, scoring
from frouter.cli.home import load_config
from frouter.cli.output import Failure, counted, show, show_json
from frouter.cli.scoring import ACTED, LEFT_ALONE, MISSED, RIGHT, WRONG, Case
from frouter.cli.stats import percentile
from frouter.config.userfiles import ConfigError
from frouter.loop import valid_calls
from frouter.models.answers import Call, Completion
from frouter.proposers.model.asking import RoutingModel
from frouter.proposers.model.proposer import RoutingProposer
from frouter.proposers.task import Proposer
from frouter.text import Json, printable

_MODEL_FAILURES = ("routing-error", "routing-timeout", "second-opinion-failed")


class Trial(NamedTuple):
    case: Case
    calls: list[Call]
    why: str
    confidence: float | None
    seconds: float
    grade: str
    invented: bool


def run(options: argparse.Namespace) -> int:
    config = load_config(options)
    with local.opened(config, local.Unlogged(config)) as app:
        local.connect(app)
        local.wait_for_matcher(app)
        try:
            cases = scoring.read_cases(Path(options.file), app.router.tools)
        except ConfigError as error:  # The config is fine, so its exit status would mislead.
            raise Failure(str(error)) from None
        if (silence := local.warm_up(app)) and silence.status is None:
            raise Failure(f"the routing model does not answer ({silence}); run `frouterd check`")
        # Without remembered routes, since these are the figures for a first time.
        left_out = ("memory", "" if options.second_opinion else "second-opinion")
        proposers, trials = [each for each in app.router.proposers if each.route not in left_out], []
        line_end = "\r" if sys.stderr.isatty() else "\n"
        for case in cases:
            trials.append(_try(app, case, proposers))
            if len(trials) % 10 == 0 or len(trials) == len(cases):
                print(f"{len(trials)}/{len(cases)}", end=line_end, file=sys.stderr)
        report = _report(trials, _unguarded(app, trials, proposers))
        report["proposers"] = _apart(app, trials, proposers)
    if options.json:
        show_json(report)
    else:
        show(_as_text(report, app.model.threshold if app.model else 0))
    if failures := report["model_failures"]:
        raise Failure(f"a model failed on {counted(failures, 'case')}; run `frouterd check`")
    return 0


def _try(app: App, case: Case, proposers: Sequence[Proposer]) -> Trial:
    started, tools = time.monotonic(), app.router.tools
    task, step = local.first_step(app, case.say, proposers)
    calls = valid_calls(step.calls if isinstance(step, Completion) else (), tools)
    why, seconds = task.route if isinstance(step, Completion) else step.why, time.monotonic() - started
    grade, invented = scoring.grade(case, calls, tools), scoring.invented(case, calls, tools)
    return Trial(case, calls, why, task.confidence, seconds, grade, bool(invented))


def _apart(app: App, trials: list[Trial], proposers: Sequence[Proposer]) -> Json:
    """An instant one is tried alone on every case. A model is scored on the cases that reach it."""
    scores = {}
    for proposer in proposers:
        alone = (_try(app, trial.case, [proposer]) for trial in trials)
        own = list(alone) if proposer.is_instant else [t for t in trials if t.why == proposer.route]
        counts = Counter(trial.grade for trial in own)
        ruled_out = Counter(trial.grade for trial in own if trial.why == "no-command")
        scores[proposer.route] = {grade: counts[grade] for grade in (RIGHT, WRONG, ACTED)}
        scores[proposer.route] |= {"ruled_out": ruled_out[LEFT_ALONE], "lost": ruled_out[MISSED]}
    return scores


def _unguarded(app: App, trials: list[Trial], proposers: Sequence[Proposer]) -> list[tuple[str, float]]:
    """Each grade at the lowest threshold. A case is tried again only where that could change it."""
    loose = app.config._replace(routing_confidence=scoring.THRESHOLDS[0])
    if not (app.model and loose.routing):
        return []
    model = RoutingModel(loose.routing, loose, list(app.router.tools.values()), app.logs.warn)
    if local.warm_up(app, model) or not model.reports_confidence:
        return []
    lenient = [*(each for each in proposers if each.is_instant), RoutingProposer(model, loose)]
    hiding = ("doubtful", "second-opinion") if app.model.threshold else ("function",)
    again = (_try(app, trial.case, lenient) if trial.why in hiding else trial for trial in trials)
    return [(trial.grade, trial.confidence or 1.0) for trial in again]


def _report(trials: list[Trial], graded: list[tuple[str, float]]) -> Json:
    counts = Counter(trial.grade for trial in trials)
    kinds = {"commands": True, "non_commands": False}
    seconds = {name: sorted(t.seconds for t in trials if bool(t.case.calls) is kinds[name]) for name in kinds}
    return {
        **{name: len(seconds[name]) for name in kinds},
        **{grade: counts[grade] for grade in (RIGHT, MISSED, WRONG, LEFT_ALONE, ACTED)},
        "invented": sum(trial.invented for trial in trials),
        "model_failures": sum(trial.why in _MODEL_FAILURES for trial in trials),
        "median_seconds": {name: round(percentile(s, 50), 4) if s else None for name, s in seconds.items()},
        "thresholds": [
            {"routing_confidence": t, **{g: scoring.counts_at(t, graded)[g] for g in (RIGHT, WRONG, ACTED)}}
            for t in (scoring.THRESHOLDS if graded else ())
        ],
        "suggested_confidence": scoring.best_threshold(graded) if graded and all(seconds.values()) else None,
        "errors": [
            {"kind": "invented" if t.invented else t.grade, "say": t.case.say, "why": t.why}
            | {"expected": [*map(str, t.case.calls)], "got": [*map(str, t.calls)], "confidence": t.confidence}
            for t in trials
            if t.grade in (MISSED, WRONG, ACTED)
        ],
    }


def _as_text(report: Json, current: float) -> str:
    def row(label: str, key: str, whole: str) -> str:
        share = f"{report[key] / report[whole]:.0%}" if report[whole] else "-"
        return f"{label:26}{report[key]:5} of {report[whole]:<5}{share:>4}"

    def table(title: str, rows: dict[str, Json]) -> list[str]:
        heads = [key.replace("_", " ") for key in next(iter(rows.values()))]
        cells = [(title, heads), *((name, counts.values()) for name, counts in rows.items())]
        return ["", *(f"{name:18}" + "".join(f"{cell:>14}" for cell in each) for name, each in cells)]

    lines = []
    for error in report["errors"]:
        sure = "" if error["confidence"] is None else f", {error['confidence']:.3f} sure"
        lines += [
            f"{error['kind'].replace('_', ' ')}: {printable(error['say'])}",
            f"    expected {' '.join(error['expected']) or 'no call'}",
            f"    got      {' '.join(error['got']) or 'no call'} ({error['why']}{sure})",
        ]
    times = (
        f"{s:.3f} for {n.replace('_', '-')}" for n, s in report["median_seconds"].items() if s is not None
    )
    lines += ["", row("Commands right", RIGHT, "commands"), row("Commands missed", MISSED, "commands")]
    lines += [row("Wrong action", WRONG, "commands"), row("Non-commands acted on", ACTED, "non_commands")]
    lines += [f"Median seconds to decide: {', '.join(times)}", *table("route", report["proposers"])]
    if rows := {f"{row.pop('routing_confidence'):g}": row for row in report["thresholds"]}:
        lines += [
            *table("routing_confidence", rows),
            "For a suggestion, the file needs both commands and non-commands.",
        ]
    if best := report["suggested_confidence"]:
        lines[-1] = f"Suggested routing_confidence: {best:g} (now {current:g}); a wrong action counts twice."
    return "\n".join(lines).lstrip()
