"""frouterd explain"""

import argparse

from frouter.app import App
from frouter.cli import local
from frouter.cli.home import load_config
from frouter.cli.output import show, show_json
from frouter.loop import validate
from frouter.models.answers import Call, Completion
from frouter.text import Json

_REASONS = {
    "phrase": "one of the tool's phrases matches, so no model is asked",
    "memory": "this message was completed before, so its calls are replayed",
    "function": "the routing model proposes these calls",
    "declined": "the routing model calls no tool",
    "doubtful": "the routing model leans towards a call, but the guard does not let it run",
    "no-routing-model": "no phrase matches, and there is no routing model to ask",
    "routing-error": "the routing model failed; run `frouterd check`",
    "routing-timeout": "the routing model took longer than routing_timeout_s",
    "bad-generation": "the routing model's call is broken or cut short",
    "always-true": "the routing model calls no tool, and its own words are the answer",
}


def run(options: argparse.Namespace) -> int:
    config, text = load_config(options), " ".join(options.text)
    with local.opened(config, local.Unlogged(config)) as app:
        local.prepare_for(text, app)
        task, step = local.first_step(app, text)
    proposed = isinstance(step, Completion)
    why = task.route if isinstance(step, Completion) else step.why
    calls = step.calls if isinstance(step, Completion) else task.doubted
    described = [_describe(call, app) for call in calls]
    route = task.route if proposed or config.fr_completion_check.always_true else "upstream"
    reason = _REASONS.get(why, "a message of this kind is not routed")
    near_miss = app.phrasebook.near_miss(text)
    if options.json:
        verdict = {"route": route, "why": why, "reason": reason, "confidence": task.confidence}
        verdict["near_miss"] = near_miss
        show_json(verdict | {"calls": [], "rejected": []} | {"calls" if proposed else "rejected": described})
        return 0
    show(f"route: {route}\nwhy:   {reason} ({why})")
    if near_miss:
        show(f"near:  a phrase fits, but {near_miss}")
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
