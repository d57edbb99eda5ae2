"""functions.jsonl, and which tools come of it."""

import json

import pytest
from rig import catalog

from frouter.config.userfiles import ConfigError
from frouter.tools.declarations import read_declarations

LAMP = {
    "name": "lamp",
    "description": "Lampe à\u2028pied",
    "parameters": {"type": "object", "properties": {}},
}


@pytest.mark.parametrize(
    "line",
    [
        {**LAMP, "confirm": True},
        {"type": "function", **LAMP, "strict": True, "confirm": True},
        {"type": "function", "function": {**LAMP, "confirm": True, "_": "in"}, "_": "out"},
        {"type": "function", "function": LAMP, "confirm": True},
    ],
)
def test_a_definition_is_read_as_people_paste_and_save_it(tmp_path, line):
    file = tmp_path / "functions.jsonl"
    file.write_bytes(f"\ufeff\r\n{json.dumps(line, ensure_ascii=False)} \r\n \t\r\n".encode())
    (lamp,) = read_declarations(file).values()
    assert (lamp.name, lamp.description, lamp.parameters, lamp.confirm) == (*LAMP.values(), True)


@pytest.mark.parametrize(
    "line, said",
    [
        ('{"name": "fan",', "one whole JSON object on each line"),
        ("[]", "must be an object"),
        ("{}", "'name' is missing"),
        ('{"name": "../fan"}', "letters, digits"),
        ('{"name": "lamp"}', "declared twice"),
        ('{"name": "fan", "confrim": true}', "did you mean 'confirm'"),
        ('{"name": "fan", "confirm": "yes"}', "true or false"),
        ('{"name": "fan", "timeout_s": 0}', "must be a number"),
        ('{"name": "fan", "parameters": {"properties": {"a": {"type": "int"}}}}', "cannot be used"),
        ('{"function": {"name": "fan", "confirm": true}, "confirm": false}', "keep one"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, said):
    file = tmp_path / "functions.jsonl"
    file.write_text(f'{{"name": "lamp"}}\n\n{line}\n')
    with pytest.raises(ConfigError, match=f"functions.jsonl line 3.*{said}"):
        read_declarations(file)


def test_only_a_declared_tool_with_a_script_is_offered(box):
    box.tool("lamp", phrases=["lamp"], reply="On.", confirm=True, timeout_s=1)
    box.tool("fan", None)
    (box.home / "scripts/undeclared.sh").write_text("echo")
    warnings = []
    tools = catalog(box.home, warnings.append).tools()
    assert list(tools) == ["lamp", "sleep"]
    assert set(tools["lamp"].spec["function"]) == {"name", "description", "parameters"}
    (warning,) = warnings
    assert "line 2: fan has no script" in warning and "scripts/fan.sh" in warning


def test_a_tool_can_be_private_and_have_its_own_question(box):
    box.tool("door", confirm="Unlock the door?", private=True)
    tools = catalog(box.home).tools()
    assert [(tool.confirm, tool.private) for tool in tools.values()] == [
        ("Unlock the door?", True),
        (False, False),
    ]


def test_a_functions_file_that_was_named_must_exist(tmp_path):
    assert list(catalog(tmp_path).tools()) == ["sleep"]
    with pytest.raises(ConfigError, match="typo.jsonl: No such file"):
        catalog(tmp_path, functions_file="typo.jsonl")


def test_a_root_that_cannot_be_looked_at_is_no_root(tmp_path):
    assert list(catalog(tmp_path, builtin_tools={"roots": ["x" * 300]}).tools()) == ["sleep"]


def test_indented_definitions_and_joined_files(tmp_path):
    file = tmp_path / "functions.jsonl"
    pasted = json.dumps({"type": "function", "function": LAMP}, indent=2)
    file.write_text(f'{pasted}\n\ufeff{{"name": "fan"}}\n', encoding="utf-8")
    declared = read_declarations(file)
    assert list(declared) == ["lamp", "fan"]
    assert declared["fan"].origin.endswith(f"line {len(pasted.splitlines()) + 1}")
