"""The SDK's dataclasses against the API's messages."""

import copy
import dataclasses
import enum
import importlib
import json
import pickle
from datetime import datetime, timezone
from pathlib import Path

import pytest

import rankwatch
from rankwatch import models
from rankwatch.cli.common import print_json
from rankwatch.cli.tables import failures_table
from rankwatch.convert import from_proto, to_proto
from rankwatch_protos import v1
from rankwatch_protos.config import value_to_proto
from rankwatch_protos.v1 import (
    failure_pb2,
    job_pb2,
    run_pb2,
)

PROTOS = [
    importlib.import_module(f"rankwatch_protos.v1.{path.stem}_pb2")
    for path in Path(v1.__file__).parent.glob("*.proto")
]
MESSAGES = {
    name: getattr(module, name)
    for module in PROTOS
    for name in models.__all__
    if isinstance(getattr(module, name, None), type)
}
SAMPLES = {str: "é", int: 1, float: 0.5, bool: True, bytes: b"x"}


def fill(message):
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.name == "config":
            value["a"].CopyFrom(value_to_proto({"b": [1, 1.0, None, "x", [], {}]}, "a"))
            value["none"].SetInParent()
        elif field.name == "nanos":
            message.nanos = 123_456_000
        elif type(value) in SAMPLES:
            setattr(message, field.name, SAMPLES[type(value)])
        elif field.has_presence:
            fill(value)
        elif hasattr(value, "keys"):
            value["key"] = SAMPLES[type(value["key"])]
        elif field.name == "causes":
            value.add(type="é")
        elif field.message_type:
            fill(value.add())
        else:
            value.append("é" if field.type == field.TYPE_STRING else 1)
    return message


def test_every_dataclass_has_a_message():
    assert set(MESSAGES) == {
        name for name in models.__all__ if dataclasses.is_dataclass(getattr(rankwatch, name))
    }


@pytest.mark.parametrize("name", MESSAGES)
def test_frozen_values_that_lose_nothing(name):
    kind = MESSAGES[name]
    for message in (kind(), fill(kind())):
        value = from_proto(getattr(rankwatch, name), message)
        assert to_proto(kind, value) == message
        assert list(dataclasses.asdict(value)) == [field.name for field in kind.DESCRIPTOR.fields]
        assert len({value, copy.deepcopy(value), pickle.loads(pickle.dumps(value))}) == 1
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(value, kind.DESCRIPTOR.fields[0].name, None)


def test_maps_are_frozen():
    report = from_proto(models.Report, run_pb2.Report(metrics={"loss": 0.5}))
    assert json.dumps(report.metrics) == '{"loss": 0.5}'
    with pytest.raises(TypeError):
        report.metrics["loss"] = 0


def test_enums_times_and_unknowns():
    message = job_pb2.Job(state=job_pb2.JOB_STATE_FAILED, create_time={"seconds": 86400})
    job = from_proto(models.Job, message)
    assert job.state is rankwatch.JobState.FAILED
    assert isinstance(job.state, enum.Enum)
    assert job.state != rankwatch.RunState.FAILED
    assert job.create_time == datetime(1970, 1, 2, tzinfo=timezone.utc)
    assert (job.end_time, job.exit_code, job.driver) == (None, None, None)
    assert from_proto(models.Job, job_pb2.Job(exit_code=0)).exit_code == 0


def test_values_and_fields_from_a_newer_server(capsys):
    field_500 = b"\xa0\x1f\x01"
    wire = failure_pb2.Failure(cause=99).SerializeToString() + field_500
    failure = from_proto(models.Failure, failure_pb2.Failure.FromString(wire))
    assert (failure.cause.name, failure.cause.value) == ("UNRECOGNIZED_99", 99)
    assert failure.cause is rankwatch.Cause(99)
    assert failure.cause not in list(rankwatch.Cause)
    assert pickle.loads(pickle.dumps(failure)) == copy.deepcopy(failure) == failure
    assert "UNRECOGNIZED_99" in failures_table([failure])
    print_json(to_proto(failure_pb2.Failure, failure))
    assert json.loads(capsys.readouterr().out)["cause"] == 99


def test_models_compare_hash_and_print_by_their_fields():
    frame = models.Frame(function="train", file="job.py", line=7)
    assert repr(frame) == "Frame(function='train', file='job.py', line=7)"
    assert len({frame, copy.copy(frame), dataclasses.replace(frame, line=8)}) == 2
    assert frame != dataclasses.astuple(frame)
    assert not hasattr(frame, "__dict__")
