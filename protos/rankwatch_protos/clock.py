"""Timestamps."""

import time

from google.protobuf.timestamp_pb2 import Timestamp

# Shortly before the year 9999 ends, and with it what a Timestamp or a datetime can hold.
LATEST_SECONDS = 253_400_000_000


def now() -> Timestamp:
    """The time in whole microseconds, which is all that a datetime holds."""
    return set_to_now(Timestamp())


def set_to_now(stamp: Timestamp) -> Timestamp:
    stamp.seconds, microseconds = divmod(time.time_ns() // 1000, 1_000_000)
    stamp.nanos = microseconds * 1000
    return stamp
