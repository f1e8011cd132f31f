"""Explains a saved log or an export. It needs no server, and nothing beyond the base install."""

from itertools import chain
from typing import IO

from rankwatch_protos.v1.run_service_pb2 import Diagnosis
from rankwatch_protos.wording.standing import add_standing
from rankwatch_server.diagnosis.saved_log.conclusion import conclude
from rankwatch_server.diagnosis.saved_log.scanner import Scanner
from rankwatch_server.explain.blocks import in_blocks
from rankwatch_server.explain.decoding import UnreadableLog, decode
from rankwatch_server.explain.exported import explain_export, is_export

__all__ = ["UnreadableLog", "explain_stream"]


def explain_stream(file: IO[bytes]) -> Diagnosis:
    """Reads the file once, to its end: a log in constant memory, and an export whole."""
    texts = decode(file)
    beginning = next(texts, "")
    texts = chain([beginning], texts)
    if is_export(beginning):
        return explain_export(texts)
    scanner = Scanner()
    for block in in_blocks(texts):
        scanner.feed(block)
    scanner.finish()
    return add_standing(conclude(scanner))
