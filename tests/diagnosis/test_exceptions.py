"""What is remembered of exceptions."""

from rankwatch_protos.v1.process_pb2 import ExceptionInfo
from rankwatch_server.diagnosis import exceptions
from rankwatch_server.diagnosis.exceptions import lost_a_peer, timed_out

CLOSED = "[../gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:{}"


def test_an_error_is_searched_once_and_a_changed_one_anew(monkeypatch):
    searched, recognise = [], exceptions.recognise
    monkeypatch.setattr(exceptions, "recognise", lambda e: searched.append(1) or recognise(e))
    monkeypatch.setattr(exceptions, "_peer_signs", {})
    error = ExceptionInfo(type="RuntimeError", message=CLOSED.format(1))
    assert [lost_a_peer(error), timed_out(error), lost_a_peer(error)] == [True, False, True]
    assert len(searched) == 1
    error.message = "bad batch"
    assert not lost_a_peer(error)


def test_the_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(exceptions, "REMEMBERED_ERRORS", 10)
    monkeypatch.setattr(exceptions, "_peer_signs", {})
    for port in range(25):
        assert lost_a_peer(ExceptionInfo(type="RuntimeError", message=CLOSED.format(port)))
    assert len(exceptions._peer_signs) <= 10
