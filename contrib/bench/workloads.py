"""Generated tools, examples and messages, of any size. The same size always gives the same ones."""

import itertools
import json
import random
import re

from harness import assistant, user

QUESTION = "why is the sky blue?"
ROOMS = ["kitchen", "hall", "bedroom", "garage", "office", "porch"]

_PROSE = 'The handler reads "config.json" again, then checks each path in turn and logs what it found.\n'
_NAMES = ["".join(parts) for parts in itertools.product(("ba", "do", "fi", "gu", "ke", "lo", "mi"), repeat=3)]
_ITEMS = "milk,fresh bread,two lemons,a birthday card,green tea,batteries,soap,rice,olive oil".split(",")  # noqa: SIM905
_TOPICS = "the sky,the ocean,a rainbow,Rome,jazz,the moon,chess,inflation,a volcano,honey,Python".split(",")  # noqa: SIM905
_OPENERS = ("", "", "", "ok ", "now ", "just ", "go and ", "I want you to ", "time to ", "let's ")
_QUESTIONS = (
    "why is {0} so blue?",
    "why is {0} older than {1}?",
    "tell me about {0} and {1}",
    "write a poem on {0} and {1}",
    "what has {0} to do with {1}?",
    "explain {0} in {2} words",
    "how do I repair a {3}?",
    "who invented the {3}?",
)

# A kind of tool: its parameters, the values to draw from, its phrase, and its other wordings.
_KINDS = {
    "switch": (
        {"room": {"type": "string", "enum": ROOMS}, "state": {"type": "string", "enum": ["on", "off"]}},
        {"room": ROOMS, "state": ("on", "off")},
        "{room} {name} {state}",
        (
            "turn {state} the {name} in the {room}",
            "switch the {room} {name} {state}",
            "put the {name} {state} in the {room}",
        ),
    ),
    "level": (
        {"level": {"type": "integer", "minimum": 0, "maximum": 10**6}},
        {"level": range(100)},
        "{name} level {level}",
        ("set the {name} to {level}", "bring the {name} to {level}", "change the {name} level to {level}"),
    ),
    "list": (
        {"item": {"type": "string"}},
        {"item": _ITEMS},
        "{name} item {item...}",
        ("add {item} to the {name} list", "put {item} on my {name} list", "write {item} on the {name} list"),
    ),
}


def tools(count):
    """Switches, levels and lists in turn, each for a made-up device, with a phrase and a reply."""
    return [
        {
            "name": f"{name}_{kind}",
            "description": f"Change the {name} {kind}.",
            "parameters": {"type": "object", "properties": properties, "required": list(properties)},
            "phrases": [phrase.replace("{name}", name)],
            "reply": f"The {name} is set.",
        }
        for name, kind, (properties, _, phrase, _) in _devices(count)
    ]


def specs(tools):
    keys = ("name", "description", "parameters")
    return [{"type": "function", "function": {key: tool[key] for key in keys}} for tool in tools]


def examples(tool_count, count):
    """Lines for `Box.examples`. Every fourth is no command."""
    draw, devices = random.Random(0), itertools.cycle(_devices(tool_count))
    for number in range(count):
        if number % 4 == 3:
            blanks = *draw.sample(_TOPICS, 2), draw.randrange(10, 500), draw.choice(_NAMES[:tool_count])
            yield (draw.choice(_QUESTIONS).format(*blanks),)
        else:
            name, kind, (_, values, _, wordings) = next(devices)
            arguments = {key: draw.choice(choices) for key, choices in values.items()}
            say = draw.choice(_OPENERS) + draw.choice(wordings).format(name=name, **arguments)
            yield say, (f"{name}_{kind}", arguments)


def message(route, number, length=0):
    """A short message that should take that route, or one that free text fills to `length` characters."""
    level, shopping = _NAMES[1:3]
    # The matcher cannot account for a new verb, and learns each one that a second opinion explains.
    verb = (
        "".join(random.Random(number).choices("bdfgklmnprst", k=8)) if route == "second-opinion" else "nudge"
    )
    short, long = {
        "upstream": (QUESTION, "tell me about {}"),
        "phrase": (f"{level} level {number}", f"{shopping} item {{}}"),
        "learned": (f"set the {level} to {number}", f"put {{}} on my {shopping} list"),
    }.get(route, (f"{verb} the {level} to {number}", f"{verb} {{}} on my {shopping} list"))
    filling = "why the sky is so blue " if route == "upstream" else "fresh bread "
    return long.format(f"{number} {filling * length}"[: length + 2 - len(long)].strip()) if length else short


def calls_for(said):
    """What a model that never errs makes of `message`."""
    if found := re.fullmatch(r"\w+ the (\w+) to (\d+)", said):
        return [(f"{found[1]}_level", {"level": int(found[2])})]
    found = re.fullmatch(r"\w+ (.+) on my \w+ list", said) or re.fullmatch(r"\w+ item (.+)", said)
    return found and [(f"{_NAMES[2]}_list", {"item": found[1]})]


def small():
    """About 1 kB."""
    return {"said": [{"role": "system", "content": _prose(800)}, user(QUESTION)]}


def agent_history(size=270_000):
    """A coding agent deep in its work: a big system prompt, its own tools, and many tool results."""
    own_tools, history = specs(tools(40)), [{"role": "system", "content": _prose(30_000)}]
    while len(json.dumps([own_tools, history])) < size:
        function = {"name": own_tools[1]["function"]["name"], "arguments": '{"level": 1}'}
        call = {"id": f"call_{len(history)}", "type": "function", "function": function}
        history += [
            user(_prose(200)),
            {**assistant(None), "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": _prose(3000)},
            assistant(_prose(600)),
        ]
    return {"said": [*history, user(QUESTION)], "tools": own_tools}


def _prose(size):
    return _PROSE * (size // len(_PROSE))


def _devices(count):
    kinds = zip(_NAMES[:count], itertools.cycle(_KINDS))
    return [(name, kind, _KINDS[kind]) for name, kind in kinds]
