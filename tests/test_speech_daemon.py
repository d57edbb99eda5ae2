"""Spoken messages, through the daemon and its commands."""

from harness import ROUTE, text_of

LIGHT = {
    "type": "object",
    "properties": {
        "room": {"enum": ["living_room"]},
        "on": {"type": "boolean"},
        "level": {"type": "integer", "maximum": 100},
    },
}


def test_a_spoken_command_gets_a_spoken_reply(box):
    box.tool(
        "light", parameters=LIGHT, phrases=["turn {on} the {room} light"], reply="The {room} light is {on}."
    )
    response = box.start(ignore_words=["Jarvis"]).chat("Jarvis, turn on, the living room light, please.")
    assert (text_of(response), response.headers[ROUTE]) == ("The living room light is on.", "phrase")


def test_the_owner_is_told_why_a_phrase_does_not_run(box):
    box.tool("light", parameters=LIGHT, phrases=["dim to {level}", "goodnight"])
    box.tool("lock", phrases=["goodnight"])
    box.configure(routing=None)
    assert "150 is over the maximum of 100" in box.cli("explain", "dim to 150").stdout
    assert "two tools match: light, lock" in box.cli("explain", "goodnight").stdout
    assert "light and lock both match 'goodnight'" in box.cli("check", "--offline").stdout
