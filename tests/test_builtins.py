"""ls, cat, find, grep and sleep."""

import os

import pytest
from rig import catalog

from frouter.tools.file_reader import MAX_ITEMS


@pytest.fixture
def home(tmp_path):
    texts = {"files/a.txt": "one\nTwo\n", "files/sub/b.md": "two 灯\n", "files/binary": "two\0"}
    private = ["files-not/x", "config.json", "api_key", ".env", "state/sessions/x.json", "logs/router.log"]
    for name, text in {**texts, **dict.fromkeys(private, "private two")}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
    (tmp_path / "files/out").symlink_to(tmp_path / "files-not")
    (tmp_path / "files/sub/loop").symlink_to(tmp_path / "files")
    os.link(tmp_path / "config.json", tmp_path / "files/linked")
    os.mkfifo(tmp_path / "files/fifo")
    return tmp_path


def run(home, name, roots=("files",), limit_s=20, **arguments):
    return catalog(home, builtin_tools={"roots": list(roots)}).tools()[name].run(arguments, limit_s, "")


@pytest.mark.parametrize(
    "name, arguments, value",
    [
        ("ls", {}, {"entries": ["a.txt", "binary", "fifo", "sub/"]}),
        ("cat", {"path": "sub/b.md"}, {"content": "two 灯\n"}),
        ("cat", {"path": "a.txt", "max_lines": 1}, {"content": "one\n", "cut": True}),
        ("find", {"name_pattern": "*.MD"}, {"matches": ["sub/b.md"]}),
        ("find", {"name_pattern": "*.md", "max_depth": 1}, {"matches": []}),
        ("grep", {"pattern": "two"}, {"matches": ["sub/b.md:1:two 灯"]}),
        ("grep", {"pattern": "two", "ignore_case": True, "recursive": False}, {"matches": ["a.txt:2:Two"]}),
        ("sleep", {"seconds": 0}, {"slept": 0}),
    ],
)
def test_a_builtin_does_its_job(home, name, arguments, value):
    assert run(home, name, **arguments).value == value


@pytest.mark.parametrize(
    "name, arguments, said",
    [
        ("cat", {"path": "../files-not/x"}, "outside"),
        ("cat", {"path": "out/x"}, "outside"),
        ("cat", {"path": "linked"}, "outside"),
        ("ls", {"path": "/"}, "outside"),
        ("find", {"path": ".."}, "outside"),
        ("grep", {"pattern": ".", "path": "out"}, "outside"),
        ("cat", {"path": "missing"}, "does not exist"),
        ("cat", {"path": "a\0"}, "null|does not exist"),
        ("cat", {"path": "binary"}, "not UTF-8 text"),
        ("cat", {"path": "fifo"}, "not a regular file"),
        ("cat", {"path": "zero", "roots": ["/dev"]}, "not a regular file"),
        ("cat", {"path": "self/environ", "roots": ["/proc"]}, "outside"),
        ("grep", {"pattern": "("}, "not a regular expression"),
        ("sleep", {"seconds": 60, "limit_s": 0.01}, "Timed out"),
    ],
)
def test_a_builtin_refuses(home, name, arguments, said):
    result = run(home, name, **arguments)
    assert not result.ok and any(words in result.value["error"] for words in said.split("|"))


def test_the_daemons_own_files_stay_hidden_inside_a_root(home):
    assert run(home, "ls", roots=["."]).value == {"entries": ["files/", "files-not/"]}
    assert run(home, "grep", roots=["."], pattern="private").value == {
        "matches": ["files-not/x:1:private two"]
    }


def test_a_runaway_pattern_meets_the_timeout(home):
    (home / "files/a.txt").write_text("a" * 60 + "!")
    assert "Timed out" in run(home, "grep", pattern="(a+)+$", limit_s=0.4).value["error"]


def test_a_long_list_is_cut(home):
    (home / "files/a.txt").write_text("one\n" * 1000)
    value = run(home, "grep", pattern="one").value
    assert (len(value["matches"]), value["cut"]) == (MAX_ITEMS, True)


def test_which_builtins_are_offered(box):
    assert list(catalog(box.home).tools()) == ["sleep"]
    (box.home / "files").mkdir()
    assert list(catalog(box.home).tools()) == ["ls", "cat", "find", "grep", "sleep"]
    assert catalog(box.home, builtin_tools={"enabled": False}).tools() == {}
    box.tool("ls", "echo mine")
    assert catalog(box.home).tools()["ls"].run({}, 20, "").text == "mine"


def test_a_loop_of_links_is_no_way_out(home):
    (home / "files/knot").symlink_to("knot")
    (home / "files/tangle").symlink_to("knot/../out/x")
    for path in ("knot/../out/x", "tangle"):
        assert not run(home, "cat", path=path).ok
    assert run(home, "grep", pattern="private").value == {"matches": []}
