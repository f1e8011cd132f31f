"""Renders the SDK's dataclasses and enums from the protos, comments included."""

import re
import textwrap
from collections.abc import Iterator

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    EnumDescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
)
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field

PUBLIC_FILES = (
    *("process", "gpu", "allocation", "node", "failure", "job", "run", "run_service"),
    *("plan", "placement", "gpu_fault", "checkup", "pulse", "pace", "stacks", "recovery"),
    "overview",
    "timeline",
    "token",
    "top",
    "dashboard",
)
# The SDK's methods stand for these, and config values are plain Python values.
HIDDEN = re.compile(r".*(Request|Response)|.*Record|EventBatch|Config.*|Observ.*|Steer")
SPECIAL_TYPES = {"Timestamp": "datetime", "ConfigValue": "Any"}
SCALAR_TYPES = {
    Field.TYPE_BOOL: "bool",
    Field.TYPE_BYTES: "bytes",
    Field.TYPE_DOUBLE: "float",
    Field.TYPE_STRING: "str",
}
HEADER = '''\
# Generated from the .proto files by `make generate`. Do not edit.
"""What the SDK returns: the API's messages as frozen dataclasses, where None means unknown."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from rankwatch.model_base import Model
from rankwatch.open_enum import OpenEnum
'''

Comments = dict[tuple[int, ...], str]


def render_models(descriptors: FileDescriptorSet) -> str:
    files = {file.name.split("/")[-1].removesuffix(".proto"): file for file in descriptors.file}
    classes = dict(item for name in PUBLIC_FILES for item in render_file(files[name]))
    names = "".join(f'    "{name}",\n' for name in sorted(classes))
    return "\n\n".join([f"{HEADER}\n__all__ = [\n{names}]\n", *classes.values()])


def render_file(file: FileDescriptorProto) -> Iterator[tuple[str, str]]:
    def comments_under(*prefix: int) -> Comments:
        return {
            tuple(location.path[2:]): " ".join(location.leading_comments.split())
            for location in file.source_code_info.location
            if tuple(location.path[:2]) == prefix
        }

    for index, enum in enumerate(file.enum_type):
        yield enum.name, render_enum(enum, comments_under(file.ENUM_TYPE_FIELD_NUMBER, index))
    for index, message in enumerate(file.message_type):
        if not HIDDEN.fullmatch(message.name):
            comments = comments_under(file.MESSAGE_TYPE_FIELD_NUMBER, index)
            yield message.name, render_message(message, comments)


def render_enum(enum: EnumDescriptorProto, comments: Comments) -> str:
    prefix = enum.value[0].name.removesuffix("UNSPECIFIED")
    members = "".join(
        f"    {value.name.removeprefix(prefix)} = {value.number}\n"
        + docstring(comments[enum.VALUE_FIELD_NUMBER, index])
        for index, value in enumerate(enum.value)
    )
    return f"class {enum.name}(OpenEnum):\n{docstring(comments[()])}\n{members}"


def render_message(message: DescriptorProto, comments: Comments) -> str:
    fields = "".join(
        f"    {field.name}: {annotation(message, field)}\n"
        + docstring(comments[message.FIELD_FIELD_NUMBER, index])
        for index, field in enumerate(message.field)
    )
    options = "frozen=True, slots=True, kw_only=True, repr=False, eq=False"
    head = f"@dataclass({options})\nclass {message.name}(Model):\n"
    return f"{head}{docstring(comments[()])}\n{fields}"


def annotation(message: DescriptorProto, field: Field) -> str:
    name = type_name(field)
    for entry in message.nested_type:
        if entry.name == name:
            return f"Mapping[{type_name(entry.field[0])}, {type_name(entry.field[1])}]"
    if field.label == Field.LABEL_REPEATED:
        return f"tuple[{name}, ...]"
    if field.type == Field.TYPE_MESSAGE or field.HasField("oneof_index"):
        return f"{name} | None"
    return name


def type_name(field: Field) -> str:
    if not field.type_name:
        return SCALAR_TYPES.get(field.type, "int")
    name = field.type_name.rsplit(".", 1)[1]
    return SPECIAL_TYPES.get(name, name)


def docstring(comment: str) -> str:
    return (
        textwrap.fill(f'"""{comment}"""', 96, initial_indent="    ", subsequent_indent="    ")
        + "\n"
    )
