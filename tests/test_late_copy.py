"""A copy of a request can be read after its own retry, when the client has long left it."""

from contextlib import suppress

from frouter.config import from_json
from frouter.models.answers import Call
from frouter.net.watch import HungUp
from frouter.proposers.task import Task
from frouter.routing.exchange import Exchange
from frouter.routing.session import Session
from frouter.routing.turn import Caller, Turn
from frouter.state.sessions import SessionFiles


def test_a_copy_whose_client_has_left_does_not_take_the_task_from_the_retry(tmp_path):
    config, turn = from_json({}, tmp_path / "config.json"), Turn("heater off", Caller("me"), "s")
    session = Session("s", True, SessionFiles(tmp_path, print))
    first, late, retry = (Exchange(turn, lambda gone=gone: gone) for gone in (False, True, False))
    session.take_turn(first, config)
    task = first.task = Task(turn.text)
    task.confirmed = [Call("heater", {})]
    session.settle(first)
    with suppress(HungUp):
        session.take_turn(late, config)
    assert late.task is None
    session.settle(late)
    session.take_turn(retry, config)
    assert retry.task is task
