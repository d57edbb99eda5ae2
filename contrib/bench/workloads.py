"""The benchmark's tools and request bodies."""

import base64
import json
import random

from client import chat_body
from scripted import talk

EVENTS = 500
QUESTION = talk(EVENTS)
ID_PARAMETER = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
ENGLISH = 'The handler reads "config.json" again, then checks each path in turn and logs what it found.\n'
CHINESE = '处理程序再次读取 "config.json"，然后逐一检查每个路径，并把结果写入日志。\n'

_SCRIPT = 'read -r arguments; echo \'{"result":"ok"}\''


def tools(count=5):
    """`note` has a phrase and a reply, `record` has neither, and the rest are never called."""
    note = {"name": "note", "description": "Take a note.", "phrases": ["note {id}"], "reply": "Noted {id}."}
    record = {"name": "record", "description": "Record an entry."}
    others = [
        {**_device(number), "phrases": [f"set device{number} to {{level}} [percent]"]}
        for number in range(count - 2)
    ]
    return [{"parameters": ID_PARAMETER, "script": _SCRIPT, **tool} for tool in (note, record, *others)]


def specs(tools):
    keys = ("name", "description", "parameters")
    return [{"type": "function", "function": {key: tool[key] for key in keys}} for tool in tools]


def small(stream=False, said=QUESTION):
    return chat_body(said, stream, [{"role": "system", "content": _text(ENGLISH, 800)}])


def agent_history(stream=False, sentence=ENGLISH, size=270_000):
    """A coding agent deep in its work: a big system prompt, its own tools, and many tool results."""
    own_tools = specs(_device(number) for number in range(40))
    history = [{"role": "system", "content": _text(sentence, 30_000)}]
    while len(body := chat_body(QUESTION, stream, history, tools=own_tools)) < size:
        number = len(history) // 4
        function = {"name": "device1", "arguments": json.dumps({"level": number})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        history += [
            {"role": "user", "content": _text(sentence, 200)},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": _text(sentence, 3000)},
            {"role": "assistant", "content": _text(sentence, 600)},
        ]
    return body


def image(stream=False, size=10**7):
    url = "data:image/jpeg;base64," + base64.b64encode(random.Random(0).randbytes(size * 3 // 4)).decode()
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": QUESTION}]
    return chat_body(parts, stream)


def long_text(stream=False, size=10**7):
    """A pasted document, then a short question about it."""
    history = [{"role": "user", "content": _text(ENGLISH, size)}, {"role": "assistant", "content": "Read."}]
    return chat_body(QUESTION, stream, history)


def escaped_text():
    """With a few characters that are not ASCII, as `json.dumps` writes them by default."""
    body = json.loads(long_text())
    body["messages"][0]["content"] += " “Thanks” 😀"
    return json.dumps(body).encode()


def _text(sentence, size):
    return sentence * (size // len(json.dumps(sentence, ensure_ascii=False)[1:-1].encode()))


def _device(number):
    properties = {
        "level": {"type": "integer", "minimum": 0, "maximum": 100, "description": "The level, in percent."},
        "room": {"type": "string", "enum": ["kitchen", "hall", "bedroom"], "description": "Where it is."},
    }
    return {
        "name": f"device{number}",
        "description": f"Set the level of device {number}, in one room or in all of them.",
        "parameters": {"type": "object", "properties": properties, "required": ["level"]},
    }
