"""State files."""

import json
import os
import shutil
import time

import pytest

from frouter.state import history, sessions
from frouter.state.store import FORMAT, Store


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "state/things"


@pytest.fixture
def store(folder, warnings):
    return Store(folder, 2, warnings.append)


def test_a_value_lasts_in_a_private_versioned_file(store, folder):
    store.put("a", {"text": "灯\ud800"})
    assert Store(folder, 2, print).get("a") == {"text": "灯\ud800"}
    assert json.loads((folder / "a.json").read_bytes())["format"] == FORMAT
    assert [path.stat().st_mode & 0o777 for path in (folder.parent, folder, folder / "a.json")] == [
        0o700,
        0o700,
        0o600,
    ]


def test_a_full_store_drops_what_was_used_longest_ago(store, folder):
    store.put("a", {})
    store.put("b", {})
    store.get("a")
    store.put("c", {})
    assert sorted(os.listdir(folder)) == ["a.json", "c.json"]


def test_after_a_restart_old_files_count_and_drafts_go(store, folder):
    for age, key in enumerate("ab"):
        store.put(key, {})
        os.utime(folder / f"{key}.json", (9 - age, 9 - age))
    (folder / "99999999.tmp").write_text("{")  # No process has that id.
    Store(folder, 2, print).put("c", {})
    assert sorted(os.listdir(folder)) == ["a.json", "c.json"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-5],
        lambda data: b"\xff\0" * 9,
        lambda data: b"[]",
        lambda data: data.replace(b"lamp", b"lump"),
        lambda data: data.replace(b'"format":%d' % FORMAT, b'"format":99'),
    ],
)
def test_a_damaged_file_is_set_aside_with_one_warning(store, folder, warnings, damage):
    store.put("a", {"text": "lamp"})
    (folder / "a.json").write_bytes(damage((folder / "a.json").read_bytes()))
    assert store.get("a") is store.get("a") is None
    assert os.listdir(folder) == ["a.json.damaged"] and len(warnings) == 1


def test_what_cannot_be_written_is_kept_in_memory_within_the_cap(store, folder, warnings):
    folder.parent.touch()
    for key in "abc":
        store.put(key, {"key": key})
    assert [store.get(key) for key in "abc"] == [None, {"key": "b"}, {"key": "c"}]
    assert "keeping changes in memory" in warnings[0]
    folder.parent.unlink()
    store.put("c", {})
    assert (os.listdir(folder), store.get("c")) == (["c.json"], {})


def test_the_folder_may_be_deleted_at_any_time(store, folder):
    store.put("a", {})
    shutil.rmtree(folder.parent)
    store.put("b", {})
    assert (store.get("a"), store.get("b")) == (None, {})


def test_history_keeps_the_newest_across_restarts_though_the_clock_steps_back(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MAX_ENTRIES", 3)
    for n in range(5):
        history.History(tmp_path, print).add("me", {"n": n})
        os.utime(max((tmp_path / "history").iterdir()), (9 - n, 9 - n))
    assert [entry["n"] for entry in history.History(tmp_path, print).read("me", 0)] == [4, 3, 2]


def test_sessions_are_capped(tmp_path, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_SESSIONS", 2)
    kept = sessions.SessionFiles(tmp_path, print)
    for key in "abc":
        kept.update(key, lambda session: session.with_pending("lamp on", "Done.", kept.now()))
    assert [key for key in "abc" if kept.load(key).pending] == ["b", "c"]


@pytest.mark.parametrize("step", [-(10**8), 10**8])
def test_a_stepped_clock_lapses_context_only_across_a_restart(tmp_path, monkeypatch, step):
    kept, now = sessions.SessionFiles(tmp_path, print), time.time()
    context = kept.new_context([[{}]], "small")
    monkeypatch.setattr(time, "time", lambda: now + step)
    assert kept.is_live(context, 600, preserve=False)
    assert not sessions.SessionFiles(tmp_path, print).is_live(context, 600, preserve=False)
