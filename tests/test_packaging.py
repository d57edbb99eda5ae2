"""The zipapp, the wheel and a git URL, used away from the checkout. Building each needs a package index."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from fake_model import calls, done
from harness import ROOT, text_of

QUESTION = "am I running out of disk space?"  # No phrase has it, and no example.
# Packaged apart there, and not among those that the manual has the user install.
NOT_ON_OPENWRT = ["asyncio", "ctypes", "curses", "lzma", "multiprocessing", "sqlite3", "uuid", "xml"]


def build(*arguments):
    env = os.environ | {"PIP_RETRIES": "0"}
    ran = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True, timeout=120)
    if "(from versions: none)" in ran.stderr or "No module named pip" in ran.stderr:
        pytest.skip("pip is missing, or reaches no package index")
    assert ran.returncode == 0, ran.stdout + ran.stderr


def as_new_user(home, *command, **env):
    env |= {"PATH": os.environ["PATH"], "HOME": str(home)}
    return subprocess.run(command, cwd=home, env=env, capture_output=True, text=True, timeout=30)


def try_out(home, *frouterd, **env):
    home.mkdir()
    ran = as_new_user(home, *frouterd, "ask", "--json", QUESTION, **env)
    assert ran.returncode == 0 and "Warning" not in ran.stderr, ran.stderr
    answer = json.loads(ran.stdout)
    assert answer["route"] == "learned" and "is free on the disk" in answer["reply"]
    assert QUESTION[:-1].lower() not in (home / ".function-router/examples.jsonl").read_text().lower()
    assert "Added 5 tools" in as_new_user(home, *frouterd, "add", "openwrt", **env).stdout


@pytest.fixture(scope="module")
def pyz(tmp_path_factory):
    file = tmp_path_factory.mktemp("pyz") / "frouterd.pyz"
    build(ROOT / "contrib" / "build-pyz", file)
    return file


def test_the_zipapp_is_small_pure_and_keeps_the_licences(pyz):
    with zipfile.ZipFile(pyz) as archive:
        names = set(archive.namelist())
        flags = archive.read("frouter/loop.pyc")[4]
    assert pyz.stat().st_size < 2_000_000
    assert not [name for name in names if name.endswith((".so", ".pyd"))]
    assert {name + "c" for name in names if name.endswith(".py")} <= names
    assert flags == 0b01  # Hash-based and unchecked.
    licensed = {name.split("-")[0] for name in names if "/LICENSE" in name}
    assert licensed == {"requests", "urllib3", "idna", "certifi"}


def test_the_zipapp_needs_no_site_packages(pyz, tmp_path):
    frouterd = (sys.executable, "-I", "-S", pyz)
    try_out(tmp_path / "home", *frouterd)

    (tmp_path / "bad.json").write_text("{")
    assert as_new_user(tmp_path, *frouterd, "--config", "bad.json").returncode == 78


def test_the_zipapp_serves_without_the_modules_that_openwrt_splits_off(pyz, box, routing):
    start = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({NOT_ON_OPENWRT}));"
        f"runpy.run_path({str(pyz)!r}, run_name='__main__')"
    )
    (box.home / "files").mkdir()
    (box.home / "files" / "note").write_text("buy milk")
    box.configure()
    box.launch(command=[sys.executable, "-I", "-S", "-c", start])
    # A file builtin starts Python again, which is where a zip has no file to point at.
    routing.script(calls("cat", path="note"), done("Milk."))
    assert text_of(box.chat("read my note")) == "Milk."
    assert "buy milk" in routing.requests[-1].messages[-1]["content"]
    assert text_of(box.chat("tell me a story")) == "From upstream."


@pytest.mark.parametrize("put", [shutil.copyfile, os.replace], ids=["overwritten", "replaced"])
def test_a_running_zipapp_outlives_its_file(pyz, box, routing, tmp_path, put):
    installed, other = shutil.copy(pyz, tmp_path / "frouterd"), tmp_path / "other"
    box.configure()
    box.launch(command=[sys.executable, "-I", "-S", installed])
    other.write_bytes(b"another version")
    put(other, installed)

    # Both are read from the zip only now: the MCP client's modules, and the file builtins' program.
    (box.home / "files").mkdir()
    (box.home / "files" / "note").write_text("buy milk")
    box.configure(mcp_servers={"quiet": {"command": "true", "tools": "*"}})
    box.reload()
    assert "reloaded" in box.stderr and "Traceback" not in box.stderr
    routing.script(calls("cat", path="note"), done("Milk."))
    assert text_of(box.chat("read my note")) == "Milk."
    assert "buy milk" in routing.requests[-1].messages[-1]["content"]


def as_wheel(source):
    build("-m", "pip", "wheel", "--no-deps", "--wheel-dir", source, source)
    return next(source.glob("*.whl"))


def as_git_url(source):
    if not shutil.which("git"):
        pytest.skip("git is missing")
    for words in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m test"):
        assert as_new_user(source, "git", *words.split()).returncode == 0
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("offer", [as_wheel, as_git_url])
def test_what_pip_installs_is_whole_and_answers(tmp_path, offer):
    source, site = tmp_path / "source", tmp_path / "site"
    # A copy, since setuptools litters the folder that it builds in. A worktree's .git is a file.
    shutil.copytree(ROOT / "frouter", source / "frouter")
    for file in ROOT.iterdir():
        if file.is_file() and file.name != ".git":
            shutil.copy(file, source)
    build("-m", "pip", "install", "--no-deps", "--target", site, offer(source))
    shutil.rmtree(source)

    # Compared directly, because an editable install of the checkout could cover for a missing module.
    def files(root):
        found = filter(Path.is_file, root.glob("frouter/**/*"))
        return {file.relative_to(root) for file in found if "__pycache__" not in file.parts}

    assert files(site) == files(ROOT)
    try_out(tmp_path / "home", site / "bin" / "frouterd", PYTHONPATH=str(site))
