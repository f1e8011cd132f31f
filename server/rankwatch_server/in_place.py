"""Changes a message that lives long, without letting it grow.

A message gives back memory only when it goes as a whole. Each string, list or inner message that is
put in takes more, so CopyFrom on a worker's record every 30 s would take 0.5 MiB a day.
"""

from google.protobuf.message import Message

from rankwatch_protos.v1.job_pb2 import Job
from rankwatch_protos.v1.run_pb2 import Attempt, Worker


def overwrite(target: Message, source: Message) -> None:
    """As CopyFrom, but it takes no memory while only numbers change. It uses up `source`."""
    _make_room(target, source)
    target.MergeFrom(source)


def set_details(stateful: Job | Attempt | Worker, details: str) -> None:
    if stateful.state_details != details:
        stateful.state_details = details


def _make_room(target: Message, source: Message) -> None:
    for field, value in target.ListFields():
        if isinstance(value, int | float):
            target.ClearField(field.name)
        elif isinstance(value, Message):
            if source.HasField(field.name):
                _make_room(value, getattr(source, field.name))
            else:
                target.ClearField(field.name)
        else:
            (source if value == getattr(source, field.name) else target).ClearField(field.name)
