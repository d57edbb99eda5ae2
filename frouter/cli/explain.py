"""frouterd explain"""

import argparse

from frouter.app import App
from frouter.cli import local
from frouter.cli.home import load_config
from frouter.cli.output import show, show_json
from frouter.loop import validate
from frouter.models.answers import Call, Completion
from frouter.proposers.model.opinion import is_wanted
from frouter.proposers.task import Ending
from frouter.text import Json, printable

_REASONS = {
    "phrase": "one of the tool's phrases matches, so no model is asked",
    "learned": "the examples settle it, so no model is asked",
    "no-command": "the examples show that it is no command, so no routing model is asked",
    "unsure": "the matcher is unsure, and there is no routing model to ask",
    "memory": "this message was completed before, so its calls are replayed",
    "function": "the routing model proposes these calls",
    "declined": "the routing model calls no tool",
    "doubtful": "the routing model leans towards a call, but the guard does not let it run",
    "no-routing-model": "no phrase matches, and there is no routing model to ask",
    "near-miss": "a phrase nearly matches, and there is no routing model to ask",
    "routing-error": "the routing model failed; run `frouterd check`",
    "routing-timeout": "the routing model took longer than routing_timeout_s",
    "bad-generation": "the routing model's call is broken or cut short",
    "private": "nobody is sure of it, and it may be meant for a private tool, so it stays on the box",
    "always-true": "the routing model calls no tool, and its own words are the answer",
}


def run(options: argparse.Namespace) -> int:
    config, text = load_config(options), " ".join(options.text)
    with local.opened(config, local.Unlogged(config)) as app:
        local.prepare_for(text, app)
        task, step = local.first_step(app, text, [p for p in app.router.proposers if not p.is_remote])
    proposed = isinstance(step, Completion)
    why, calls = (task.route, step.calls) if isinstance(step, Completion) else (step.why, task.doubted)
    route = task.route if proposed or config.fr_completion_check.always_true else "upstream"
    if config.has_second_opinion and why != "no-command" and is_wanted(task) and not task.is_private:
        route = "second-opinion"
    if task.is_private and isinstance(step, Ending) and step.reply is None and route == "upstream":
        route, why = task.route, "private"
    reason = _REASONS.get(why, "a message of this kind is not routed")
    reason += "".join(f": {doubt.detail}" for doubt in task.doubts[-1:] if doubt.detail)
    near_miss, view = app.phrasebook.near_miss(text), task.view
    calls = tuple(call for call in calls if proposed or call.arguments is not None)
    described = [_describe(call, app) for call in calls]
    if options.json:
        verdict: Json = {"route": route, "why": why, "reason": reason, "confidence": task.confidence}
        verdict |= {"near_miss": near_miss, "matcher": view and view._asdict(), "calls": [], "rejected": []}
        show_json(verdict | {"calls" if proposed else "rejected": described})
        return 0
    show(f"route: {route}\nwhy:   {reason} ({why})")
    if near_miss:
        show(f"near:  a phrase fits, but {near_miss}")
    if view:
        chances = sorted([*view.ranking[:2], ("no command", view.none)], key=lambda pair: -pair[1])
        show(f"match: {', '.join(f'{name} {chance:.2f}' for name, chance in chances)}; {view.why}")
    if view and view.stoppers:
        show(f"words: {printable(', '.join(view.stoppers))}")
    if task.confidence is not None:
        show(f"sure:  {task.confidence:.3f}, where the threshold is {app.model and app.model.threshold:g}")
    for call, about in zip(calls, described, strict=True):
        remark = about["refused"] or (about["confirm"] and "asks for confirmation") if proposed else "not run"
        show(f"call:  {call} - {remark}" if remark else f"call:  {call}")
    return 0


def _describe(call: Call, app: App) -> Json:
    checked = validate(call, app.router.tools)
    return {
        "name": call.name,
        "arguments": call.arguments,
        "confirm": call.name in app.router.tools and bool(app.router.tools[call.name].confirm),
        "refused": None if isinstance(checked, Call) else checked.value["error"],
    }
