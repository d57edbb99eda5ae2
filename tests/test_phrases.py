import itertools
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from frouter.config.userfiles import ConfigError
from frouter.language import Language
from frouter.proposers.phrases import book as phrases
from frouter.proposers.phrases.book import NearMiss, Phrasebook
from frouter.proposers.phrases.samples import samples
from frouter.server.budget import ROUTING_COST
from frouter.tools.tool import Phrase, Result, Tool

PROPERTIES = {
    "n": {"type": "integer", "minimum": -10, "maximum": 200},
    "x": {"type": "number"},
    "flag": {"type": "boolean"},
    "room": {"type": "string", "enum": ["living_room", "living", "Hall", "客厅", "Yahoo!"]},
    "host": {"type": "string", "pattern": r"[a-z]+(\.[a-z]+)*"},
    "time": {"type": "string", "pattern": r"^\d+ [ap]m$"},
    "mode": {"anyOf": [{"$ref": "#/$defs/Mode"}, {"type": "integer"}, {"type": "null"}]},
    "speed": {"enum": [1, 2, 3]},
    "list": {"type": "array"},
    **{name: {"type": "string"} for name in "abcd"},
}
LANGUAGE = Language(ignore_words=["Jarvis"])
ADD = "(add|put) {a...} (to|on) the list"
VOLUME = "set [the] volume to {n} [percent|%]"


def tool(*says, name="t", required=()):
    parameters = {"properties": PROPERTIES, "required": list(required), "$defs": {"Mode": {"enum": ["eco"]}}}
    declared = tuple(say if isinstance(say, Phrase) else Phrase(say) for say in says)
    return Tool(name, "", parameters, lambda *_: Result(""), phrases=declared, origin="tools line 3")


def book(*tools):
    phrasebook = Phrasebook(LANGUAGE)
    for each in tools:
        phrasebook.add(each)
    return phrasebook


def match(phrasebook, message):
    with suppress(NearMiss):
        return phrasebook.only_call(message)
    return None


def arguments_for(message, *says):
    call = match(book(tool(*says)), message)
    return call and call[1]


@pytest.mark.parametrize(
    ("say", "message", "arguments"),
    [
        (VOLUME, "set volume to 50", {"n": 50}),
        (VOLUME, "  SET  the\tVolume to 50 percent !! ", {"n": 50}),
        (VOLUME, "set volume to 50%.", {"n": 50}),
        (VOLUME, "set volume to 50percent .", {"n": 50}),
        (VOLUME, "ｓｅｔ volume to －５。", {"n": -5}),
        (VOLUME, "set thevolume to 50", None),
        (VOLUME, "do not set volume to 50", None),
        (VOLUME, "set volume to 50 tomorrow", None),
        *((VOLUME, f"set volume to {n}", None) for n in ("201", "5.5", "5 0", "1,000", "10²", "½", "")),
        ("{n}%", "50 %", {"n": 50}),
        ("heat to {x}", "heat to 21.5.", {"x": 21.5}),
        ("heat to {x}", "heat to " + "9" * 400 + ".0", None),
        ("from {n}-{x}", "from 3-5", {"n": 3, "x": 5}),
        ("light[s] {flag}", "Lights OFF", {"flag": False}),
        ("light[s] {flag}", "light s on", None),
        ("(dim|turn (down|low)) {room}", "turn low living room", {"room": "living_room"}),
        ("dim {room}", "dim living_room", {"room": "living_room"}),
        ("dim {room}", "dim hall", {"room": "Hall"}),
        ("dim {room}", "dim yahoo!", {"room": "Yahoo!"}),
        ("dim {room}", "dim attic", None),
        ("{mode} mode", "ECO mode", {"mode": "eco"}),
        ("{mode} mode", "2 mode", {"mode": 2}),
        ("ping {host}", "ping nas.lan.", {"host": "nas.lan"}),
        ("ping {host}", "ping nas.lan now", None),
        ("wake at {time} [sharp]", "wake at 7 am sharp", {"time": "7 am"}),
        # Free text.
        ("pause {a}", "Pause Anna’s-iPad.", {"a": "Anna’s-iPad"}),
        ("pause {a}", "pause tablet tomorrow at 9", None),
        ("pause {a}", "pause tablet 9", None),
        *(("pause {a}", f"pause {q[0]}My TV!{q[1]}.", {"a": "My TV!"}) for q in ('""', "''", "“”", "「」")),
        ("pause {a}", "pause 'Anna's TV'", {"a": "Anna's TV"}),
        ("pause {a}", 'pause "TV', None),
        ("pause {a} please", "pause TV, please", {"a": "TV"}),
        ("restart {a} [{n}]", "restart apache2", {"a": "apache2"}),
        ("restart {a} {n}", "restart apache2", None),
        ("feed the {a}s", "feed the Cats", {"a": "Cat"}),
        ("list [{a}]", "list ..", {"a": ".."}),
        ("list {a}", "list docs/..", {"a": "docs/.."}),
        ("note {a...}", "note  Straße  ﬁx ５ İ.", {"a": "Straße  ﬁx ５ İ"}),
        ("note {a...}", "note wait for it...", {"a": "wait for it..."}),
        ("note {a...}", 'note "Who?"', {"a": "Who?"}),
        ("note {a...}", 'note "a" or "b"', {"a": '"a" or "b"'}),
        ("note {a...}", "note", None),
        ("note {a...} [please]", "note milk please", {"a": "milk"}),
        ("move {a...} to {b...}", "move A 1 to B 2", {"a": "A 1", "b": "B 2"}),
        ("move {a...} to {b...}", "move A to B to C", None),
        # Other scripts.
        ("把音量调到{n}", "把 音量 调到 ５０！", {"n": 50}),
        ("打开 {room} [的] 灯", "打开客厅灯。", {"room": "客厅"}),
        ("暂停{a}", "暂停 iPad", {"a": "iPad"}),
        ("暂停{a}", "暂停平板", None),
        ("暂停{a}", "暂停iPad明天", None),
        ("暂停{a}", "暂停「平板」", {"a": "平板"}),
        ("记下{a...}", "记下买 牛奶，鸡蛋。", {"a": "买 牛奶，鸡蛋"}),
        ("เปิด ไฟ", "เปิดไฟ", {}),
        ("ガス", "ｶﾞｽ", {}),
        ("カ{a...}", "ガス", None),
        ("불 켜", "불켜", None),
        ("café", "CAFE\u0301", {}),
        ("café", "cafe", None),
        ("ışığı aç", "Işığı aç", {}),
        ("it's dark", "It’s dark", {}),
        # Questions.
        *((VOLUME, f"set volume to 50{mark}", None) for mark in ("?", "？", "؟", "?!", " ? ", "⁉")),
        *(("note {a...}", f"note milk{mark}", None) for mark in ("?", "?!", "? :)", "吗", "吗。", "吗？")),
        *(("is {a...} up?", f"is NAS up{mark}", {"a": "NAS"}) for mark in ("", "?", "？", "?!", ".")),
        ("who is {a...}?", "who is Bo?!", {"a": "Bo"}),
        ("¿qué hora es?", "qué hora es", {}),
        ("apaga la luz", "¿apaga la luz", None),
        ("开灯", "开灯吗", None),
        ("灯开着吗", "灯开着吗？", {}),
        ("灯开着吗", "灯开着", None),
        ("有{a...}？", "有牛奶吗", {"a": "牛奶"}),
        (VOLUME, "Set volume to 50? Thanks.", None),
        # Speech.
        ("turn off the desk lamp", "Turn off, the desk lamp.", {}),
        ("turn off the lamp", "Jarvis, could you please turn off the lamp, thanks!", {}),
        ("please stop thanks", "Hey, please stop, thanks, Jarvis", {}),
        ("dim the {room} light", "dim the living-room light", {"room": "living_room"}),
        *(
            (ADD, f"Add oat milk{mark} to the list.", {"a": "oat milk"})
            for mark in (",", ".", "...", " -", " —")
        ),
        ("note {a...}", "Note: milk, please.", {"a": "milk"}),
        ("note {a...}", 'note "say please"', {"a": "say please"}),
        ("say {a...}", "say thanks", {"a": "thanks"}),
        *(("list {a}", f"list {name}", {"a": name}) for name in ("-x", "_x", "x-", "#1")),
        ("list {a}", "list.txt", None),
        ("list {a}", "list .config, please", {"a": ".config"}),
        ("打开{room}灯", "请帮我打开，客厅灯吧。", {"room": "客厅"}),
        ("记下{a...}", "记下买牛奶吧", {"a": "买牛奶"}),
        # Numbers.
        (VOLUME, "set volume to sixty-five percent", {"n": 65}),
        *(
            (VOLUME, f"set volume to {n}", None)
            for n in ("seven thirty", "ten and a half", "7:30", "- 5", "–5", "5°")
        ),
        ("volume {n}", "volume 50%", {"n": 50}),
        ("volume {n}", "volume50", {"n": 50}),
        ("heat to {x} degrees", "heat to 21°", {"x": 21}),
        ("heat to {x} degrees", "heat to 21", None),
        ("heat to {x} [degrees]", "heat to 21%", None),
        ("Heizung auf {x} Grad", "Heizung auf 19,5 Grad", {"x": 19.5}),
        ("把音量调到{n}", "把音量调到百分之二十", {"n": 20}),
        ("wake at {n}:{x}", "wake at 7:05", {"n": 7, "x": 5}),
        ("wake at {n}:{x}", "wake at 7 05", None),
        ("mix {n} {x}", "mix 19,5", None),
        ("mix {n} {x}", "mix twenty five", None),
        ("reset eth{n}", "reset eth0", {"n": 0}),
        ("fan {speed}", "fan two", {"speed": 2}),
        # A second command.
        (ADD, "add salt and pepper to the list", {"a": "salt and pepper"}),
        (ADD, "add milk, eggs and ham to the list", {"a": "milk, eggs and ham"}),
        (ADD, "add milk to the list and put eggs on the list", None),
        (ADD, "add milk to the list and eggs to the list", None),
        ("zet {a...} op de lijst", "zet melk op de lijst en zet kaas op de lijst", None),
        *(
            ("note {a...}", f"note milk{rest}", None)
            for rest in (" and turn it off", ", then bed", ". Lock up")
        ),
        ("note {a...}", 'note "go and buy milk, then call Bo"', {"a": "go and buy milk, then call Bo"}),
        ("jot {a...}", "jot milk and jot eggs", None),
        ("记下{a...}", "记下买牛奶然后关灯", None),
        # Punctuation in the phrase.
        ("stop!", "stop", {}),
        ("(stop!|halt.)", "stop", {}),
        (r"a \(b\|c\) \{d\} \\", "a (b|c) {d} \\", {}),
        (r"help\?", "help?", {}),
    ],
)
def test_matching(say, message, arguments):
    assert arguments_for(message, say) == arguments


def test_fixed_arguments_are_conformed_and_give_way_to_a_slot():
    louder = Phrase("louder [by {n}]", {"n": "10"})
    assert arguments_for("louder", louder) == {"n": 10}
    assert arguments_for("louder by 3", louder) == {"n": 3}


def test_the_most_literal_phrase_of_a_tool_wins():
    assert arguments_for("play all", "play {a...}", Phrase("play all", {"flag": True})) == {"flag": True}
    assert arguments_for("play it", "play {a...}", "play {a}") == {"a": "it"}
    assert arguments_for("play it", "play {a}", "play {b}") is None


def test_two_tools_leave_it_to_the_model():
    phrasebook = book(tool("play {a}", name="music"), tool("play chess", "play {n}", name="games"))
    assert match(phrasebook, "play jazz") == ("music", {"a": "jazz"})
    assert match(phrasebook, "play chess") is None
    assert match(phrasebook, "play 500") is None


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ("play 500", "two tools match: games, music"),
        ("volume 500", "200"),
        ("volume 5?", "it is a question"),
        ("move A to B to C", "more than one way"),
        ("move A to B and stop it", "second command"),
    ],
)
def test_a_near_miss_is_named(message, reason):
    phrasebook = book(
        tool("play {a}", name="music"), tool("play {n}", "volume {n}", "move {a...} to {b...}", name="games")
    )
    assert reason in phrasebook.near_miss(message)
    assert phrasebook.near_miss("volume 5") is phrasebook.near_miss("hello") is None


def test_tools_with_the_same_phrase_are_found():
    says = {"a": "lamp (on|off)", "b": "[the] lamp off", "c": "fan on", "d": "at {time}", "e": "at {time}"}
    assert book(*(tool(say, name=name) for name, say in says.items())).clashes() == [
        "d and e both match 'at {time}'",
        "a and b both match 'lamp off'",
    ]


def test_samples_match_their_own_phrases_and_cover_the_choices():
    varied = tool(VOLUME, ADD, "is {host} up?", "dim {room}", "light[s] {flag}", Phrase("mute", {"n": 0}))
    assert [say for say, _ in samples(varied, 6)] == [
        "set volume to 20",
        "add a to the list",
        "is host up?",
        "dim living room",
        "light on",
        "mute",
    ]
    found = samples(varied, 50)
    assert [match(book(varied), say) for say, _ in found] == [("t", arguments) for _, arguments in found]
    assert {arguments.get("room") for _, arguments in found} == {None, *PROPERTIES["room"]["enum"]}


@pytest.mark.parametrize(
    ("say", "message"),
    [
        ("set (a|b {n}", "add the )"),
        ("set [a) {n}", "stray )"),
        ("set {n", "stray {"),
        ("set {n}\\", "stray \\"),
        ("set|put {n}", "brackets around"),
        ("(" * 2000 + "set {n}" + ")" * 2000, "nests"),
        ("set {n}[?]", "very end"),
        ("set {m}", "use one of n, x"),
        ("set {n} {list}", "not a string"),
        ("set {n...}", "remove the dots"),
        ("set {n} [{n}]", "twice"),
        ("set [{n}]", "required 'n'"),
        ("set ({n}|max)", "required 'n'"),
        (Phrase("max", {"n": 999}), "is over the maximum of 200"),
        *((say, "no word of its own") for say in ("", "?", "[a] [b]", "(a|)", "[say] {a...}", "{a} {b}")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_phrase_is_explained_and_none_of_its_tool_is_added(say, message):
    phrasebook = Phrasebook(LANGUAGE)
    with pytest.raises(ConfigError, match=r"^tools line 3: the phrase ") as error:
        phrasebook.add(tool("good {n}", say, required=["n"]))
    assert message in str(error.value)
    assert match(phrasebook, "good 1") is None


def test_choices_are_never_expanded():
    assert arguments_for("go " + "a " * 150, "go " + "[a] (a|b|) " * 100) == {}
    assert arguments_for("go", "go " + "[a] " * 3000) == {}


@pytest.mark.parametrize("filler", ["a ", "灯"])
def test_several_open_slots_on_a_long_message(monkeypatch, filler):
    monkeypatch.setattr(phrases, "MAX_MATCH_S", 600)
    text = (filler * 490)[:490].strip()
    message = f"go {text} 1 {text} 2 {text} 3 {text}"
    assert arguments_for(message, "go {a...} 1 {b...} 2 {c...} 3 {d...}") == dict.fromkeys("abcd", text)
    assert arguments_for(message, "go {a...} {b...} {c...} {d...}") is None


def test_limits_leave_it_to_the_model(monkeypatch):
    assert arguments_for("note " + "a" * 1996, "note {a...}") is None
    monkeypatch.setattr(phrases, "MAX_MATCH_S", -1)
    assert arguments_for("note a", "note {a...}") is None


def test_each_of_many_similar_phrases_is_found():
    phrasebook = book(*(tool(f"[please] (start|run) job{n} {{a}}", name=f"t{n}") for n in range(300)))
    for n in range(300):
        assert match(phrasebook, f"run job{n} X") == (f"t{n}", {"a": "X"})


# A phrase as a tree: a sequence is a list, and a choice is a pair of sequences.
WORDS = st.sampled_from(["p", "q", "pq"])
SLOTS = st.sampled_from(["{}", "{...}"])
SEQUENCES = st.recursive(
    st.lists(WORDS | SLOTS, max_size=2),
    lambda inner: st.lists(WORDS | SLOTS | st.tuples(inner, inner), max_size=3),
    max_leaves=4,
)


def with_names(node, names):
    if isinstance(node, str):
        return node.replace("{", "{" + next(names, "a")) if "{" in node else node
    return type(node)(with_names(child, names) for child in node)


def written(node):
    if isinstance(node, tuple):
        return f"({written(node[0])}|{written(node[1])})" if node[1] else f"[{written(node[0])}]"
    return node if isinstance(node, str) else " ".join(map(written, node))


def expansions(node):
    if isinstance(node, tuple):
        return [expansion for branch in node for expansion in expansions(branch)]
    if isinstance(node, str):
        return [[node]]
    return [sum(parts, []) for parts in itertools.product(*map(expansions, node))]


def naive_readings(expansion, words):
    if not expansion:
        yield from [] if words else [{}]
        return
    first, *rest = expansion
    for count in range(1, len(words) + 1 if "..." in first else min(len(words), 1) + 1):
        taken = " ".join(words[:count])
        for reading in naive_readings(rest, words[count:]):
            if "{" in first:
                yield {first[1]: taken, **reading}
            elif taken == first:
                yield reading


@settings(deadline=None, derandomize=True)
@given(SEQUENCES, WORDS, SEQUENCES, st.data())
def test_agrees_with_trying_every_expansion(before, word, after, data):
    tree = with_names([*before, word, *after], iter("abcd"))
    try:
        phrasebook = book(tool(written(tree)))
    except ConfigError as error:
        assert "twice" in str(error)
        return
    words = []
    for item in data.draw(st.sampled_from(expansions(tree))):
        others = st.lists(WORDS, min_size=1, max_size=2)
        words += data.draw(others if "{" in item else st.sampled_from([[item]] * 5 + [[], ["q"]]))
    readings = [reading for expansion in expansions(tree) for reading in naive_readings(expansion, words)]
    sizes = [len("".join(reading.values())) for reading in readings]
    best = [reading for reading, size in zip(readings, sizes, strict=True) if size == min(sizes)]
    expected = ("t", best[0]) if best and all(reading == best[0] for reading in best) else None
    message = " ".join(words)
    if "second command" in (phrasebook.near_miss(message) or ""):
        starts = [words[:count] for count in range(len(words))]
        assert any(
            list(naive_readings(expansion, start)) for expansion in expansions(tree) for start in starts
        )
    else:
        assert match(phrasebook, message) == expected


@settings(deadline=None, derandomize=True)
@given(st.text(), st.sampled_from(["note ", "记下"]))
def test_free_text_is_kept_as_it_was_said(text, verb):
    assert arguments_for(f"{verb}x{text}x.", verb + "{a...}") == {"a": f"x{text}x"}


PIECES = [*" ()[]|\\?!.'\"a1灯吗´ﷺ\u0301", "{a}", "{b...}", "{n}", "{x}", "{room}", "{time}"]
JUMBLES = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)


@settings(deadline=None, derandomize=True)
@given(JUMBLES, JUMBLES | st.text())
def test_nothing_else_is_ever_raised(say, message):
    with suppress(ConfigError):
        phrasebook = book(tool(f"go {say}"))
        match(phrasebook, f"go {message}")
        match(phrasebook, f"go {say}")


def test_long_free_text_takes_no_more_memory_than_a_request_reserves():
    phrasebook, text = book(tool("note {a...}")), "😀" + "灯" * 1900
    tracemalloc.start()
    try:
        assert match(phrasebook, f"note {text}") == ("t", {"a": text})
        assert tracemalloc.get_traced_memory()[1] < ROUTING_COST * len(text)
    finally:
        tracemalloc.stop()
