import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from frouter.language import Language
from frouter.language.speech import CODES
from frouter.language.table import Table

LANGUAGE = Language(ignore_words=["Hey Jarvis", "小爱同学"], yes_words=["make it so"])
UNCLEAR = "unclear"


@pytest.mark.parametrize(
    ("said", "text"),
    [
        ("Turn on the light, please.", "Turn on the light"),
        ("Hey Jarvis, could you please ping NAS? Thank you!", "ping NAS"),
        ("Bitte Licht an, danke", "Licht an"),
        ("allume la lumière s’il te plaît", "allume la lumière"),
        ("小爱同学，请帮我开灯吧", "开灯"),
        ("please", "please"),
        ("hi-fi on", "hi-fi on"),
        ("open no.thanks", "open no.thanks"),
        ('note "say please"', 'note "say please"'),
        ('note "milk" please', 'note "milk"'),
    ],
)
def test_politeness_is_taken_off_the_ends(said, text):
    assert LANGUAGE.read(said).text == text


@pytest.mark.parametrize(
    ("said", "numbers"),
    [
        ("set it to sixty-five", [65]),
        ("a hundred and five or two thousand three hundred", [105, 2300]),
        ("to twenty one point five", [21.5]),
        ("to minus five, six", [-5, 6]),
        ("50% 21° -3 .5 3-5 1.250", [50, 21, -3, 0.5, 3, 5, 1.25]),
        ("between one and five", [1, 5]),
        ("restart apache2 once", []),
        ("Heizung auf 19,5 Grad", [19.5]),
        ("auf fünfundsechzig oder neunzehn Komma fünf", [65, 19.5]),
        ("schalte das Licht ein", []),
        ("à quatre-vingt-dix-sept pour cent, vingt et un, deux cents", [97, 21, 200]),
        ("pon el volumen a once, treinta y cinco por ciento", [11, 35]),
        ("调到二十，一百零五，百分之六十五，两千三百", [20, 105, 65, 2300]),
        ("周三七点三十分，二十点五度，零下五度", [7, 30, 20.5, -5]),
        ("调亮一点，看一下", []),
        ("十一个，一百零一个，一百二十一", [11, 101, 121]),
        *((f"to {n}", [UNCLEAR]) for n in ("1,000", "7:30", "seven thirty", "10²", "1.2.3", "9" * 400)),
        *(
            (f"to {n}", [UNCLEAR])
            for n in ("twenty and a half", "twenty zero", "nineteen eighty", "ten five")
        ),
        *((said, [UNCLEAR]) for said in ("to –5", "auf 1.000", "um halb acht", "一百五", "二十几", "三四")),
    ],
)
def test_numbers(said, numbers):
    words = [word for word in LANGUAGE.read(said).words if word.is_unclear or word.number is not None]
    assert [UNCLEAR if word.is_unclear else word.number for word in words] == numbers


CUES = {
    "question": [
        "is the door locked",
        "what's on",
        "ist die Tür zu",
        "est-ce ouvert",
        "qué hora es",
        "门锁了吗",
    ],
    "negation": ["don’t turn it off", "Licht nicht an", "n'éteins pas", "no apagues la luz", "别关灯"],
    "later": [
        "off in ten minutes",
        "off at 7",
        "off at 7:30 sharp",
        "um 7 Uhr",
        "dans une heure",
        "十分钟后关灯",
    ],
    "condition": ["lights off once I leave", "wenn es regnet", "si la porte est ouverte", "如果下雨就关窗"],
    "exception": ["all but the hall", "alle außer Küche", "sauf la cuisine", "除了厨房"],
    "command": ["add milk and put eggs", "add milk, then eggs", "Licht an und mach die Tür zu", "开灯并关门"],
    "talk": ["how do I dim a lamp", "why is the fan on", "wie stellt man den Wecker", "怎么开灯"],
    "reference": ["again", "do it again", "turn it off", "and the garage too", "undo that", "is it on"]
    + ["noch mal", "mach es aus", "éteins-la", "otra vez", "再来一次", "卧室呢"],
}


@pytest.mark.parametrize(("kind", "said"), [(kind, said) for kind in CUES for said in CUES[kind]])
def test_cues(kind, said):
    assert LANGUAGE.read(said).has(kind)


@pytest.mark.parametrize(
    "said",
    [
        "what time is it",
        "is it raining",
        "it's too dark",
        "what's it like outside",
        "fifty percent brightness",
        "turn the si unit on",
        "wie spät ist es",
    ]
    + [
        "mach das Licht aus",
        "quelle heure est-il",
        "pon el volumen a once",
        "今天天气怎么样",
        "zet het licht aan",
    ],
)
def test_a_message_that_stands_by_itself_has_no_cue(said):
    assert {cue.kind for cue in LANGUAGE.read(said).cues} <= {"question"}


@pytest.mark.parametrize("said", ["can you lock the door", "how about the hall", "do the dishes", "锁门"])
def test_a_request_is_not_worded_as_a_question(said):
    assert not LANGUAGE.read(said).has("question")


def test_common_words_name_no_value():
    speech = LANGUAGE.read("turn on all the attic lights now")
    assert [word.folded for word in speech.words if not LANGUAGE.is_common(word, speech)] == [
        "attic",
        "lights",
    ]


def test_a_cue_names_its_words():
    speech = LANGUAGE.read("Please add salt and pepper in twenty-five minutes? Thanks.")
    assert [(cue.kind, speech.said(cue.words)) for cue in speech.cues] == [
        ("joiner", "and"),
        ("later", "twenty-five minutes"),
    ]
    assert speech.asks


@pytest.mark.parametrize(
    ("said", "answer"),
    [
        *(
            (said, "yes")
            for said in ("y", "Yes please!", "Ja.", "oui, merci", "Sí", "好的，谢谢", "Make it so")
        ),
        *((said, "yes") for said in ("yes, unlock it", "yes unlock the front door", "hey jarvis, ok")),
        *(
            (said, "no")
            for said in (
                "n",
                "No thanks.",
                "nein danke",
                "不要",
                "no, cancel that",
                "correct that",
                "can you confirm that",
            )
        ),
        *((said, None) for said in ("yes but", "yes?", "yes, in ten minutes", "yes the back door", "yes no")),
        *(
            (said, None)
            for said in ("", "please", "unlock the front door", "y the door", "好吗", "yes, lock it")
        ),
    ],
)
def test_yes_and_no(said, answer):
    assert LANGUAGE.is_yes(said, echo="Unlock the front door?") == (answer == "yes")
    assert LANGUAGE.is_no(said) == (answer == "no")


@pytest.mark.parametrize(
    ("said", "echo", "is_yes"),
    [
        ("yes but", "lock all but the shed", False),
        ("是吗", "要执行 reboot 吗？", False),
        ("是的，重启", "重启路由器", True),
        ("yes, in ten minutes", "reboot in ten minutes", True),
    ],
)
def test_an_echo_brings_in_no_doubt(said, echo, is_yes):
    assert LANGUAGE.is_yes(said, echo) == is_yes


def test_sentences_follow_the_language_of_the_message():
    likes = ["xyzzy", "重启 router", "Haustür aufschließen", "ouvre la porte", "abre la puerta"]
    for code, like in zip(CODES, likes, strict=True):
        sentences = Table(code).sentences
        assert sentences.keys() == Table("en").sentences.keys()
        question = LANGUAGE.say("confirm", like=like, calls="{x}")
        assert question == sentences["confirm"].replace("{calls}", "{x}")
        assert question[-1] in "?？"


PIECES = ["please", "minus", "point", "and", "hundred", "five", "half", "点", "十", "ﷺ", "½", *" ,.-5²'\"ﾞ"]


@settings(deadline=None, derandomize=True)
@given(
    st.text()
    | st.lists(st.sampled_from(PIECES)).map(" ".join)
    | st.lists(st.sampled_from(PIECES)).map("".join)
)
def test_any_text_is_read_into_words_in_order(said):
    speech = LANGUAGE.read(said)
    edges = [edge for word in speech.words for edge in (word.start, word.end)]
    assert speech.text in said
    assert edges == sorted(edges)
    assert all(speech.said(cue.words) for cue in speech.cues)
