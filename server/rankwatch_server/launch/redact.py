"""The copy of a JobSpec that is stored and shown, and the secrets that it leaves out."""

import json
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, unquote

from rankwatch_protos.v1.job_pb2 import ConfigValue, JobSpec
from rankwatch_protos.v1.records_pb2 import SecretFingerprint
from rankwatch_server.scrubbing.fingerprints import fingerprint
from rankwatch_server.scrubbing.names import HIDDEN, SECRET_NAME, may_name_a_secret
from rankwatch_server.scrubbing.scrubber import ValueScrubber
from rankwatch_server.scrubbing.shapes import PRIVATE_KEY, TOKEN

URL_SECRETS = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=\?)\S+=\S+")
# A pair within a text, as in a connection string or in JSON.
PAIR_NAME = re.compile(r"""(?<![\w.-])([\w.-]+)(?:["']? ?[=:] ?(?=["'])|=)""")
PAIR_VALUE = re.compile(r""""((?:\\.|[^"\\])*)|'((?:\\.|[^'\\])*)|([^\s;]*)""", re.DOTALL)
PLAIN_PATHS = re.compile(r":?(~|\.{0,2})/[\w./:@ -]*")
# Under a name that says nothing, a shorter value is taken for a setting.
LONG_CHARACTERS = 16
# Hiding these would garble a text and protect nothing.
TRIVIAL = re.compile(r".{0,3}|\d{1,5}|true|false|none|null", re.IGNORECASE | re.DOTALL)
# The server acts on these fields of a stored spec.
NOT_VALUES = ("name", "path", "upload_id", "env", "scaling", "backend")


def redacted(spec: JobSpec) -> JobSpec:
    copy = _Redactor().copy_of(spec)
    # A secret may come again under a name that says nothing.
    if values := secret_values(spec, {}, "", doubtful=False):
        ValueScrubber(values, NOT_VALUES).message(copy)
    return copy


def secret_fingerprints(
    spec: JobSpec, job_env: Mapping[str, str], job_id: str
) -> list[SecretFingerprint]:
    certain = secret_values(spec, job_env, job_id, doubtful=False)
    values = secret_values(spec, job_env, job_id)
    return [fingerprint(value, doubtful=value not in certain) for value in values]


def secret_values(
    spec: JobSpec, job_env: Mapping[str, str], job_id: str, *, doubtful: bool = True
) -> set[str]:
    """Each in the spellings in which a job may print it. A `doubtful` one is merely long."""
    redactor = _Redactor()
    redactor.copy_of(spec)
    for name, value in {**job_env, **spec.env}.items():
        redactor.text(value)
        is_plain = len(value) < LONG_CHARACTERS or PLAIN_PATHS.fullmatch(value) or value in job_id
        if may_name_a_secret(name) or (doubtful and not is_plain):
            redactor.hidden.append(value)
    spellings = {spelling for value in redactor.hidden for spelling in _spellings(value.strip())}
    return {spelling for spelling in spellings if not TRIVIAL.fullmatch(spelling)}


def without_url_secrets(text: str) -> str:
    return _Redactor().url(text)


def _is_secret(name: str, value: str) -> bool:
    """The name "wandb_key" may be that of a setting, as "sort_key" is, so the value decides."""
    is_opaque = len(value) >= LONG_CHARACTERS and not PLAIN_PATHS.fullmatch(value)
    return bool(SECRET_NAME.search(name) or (is_opaque and may_name_a_secret(name)))


def _spellings(value: str) -> Iterator[str]:
    yield from (value, repr(value)[1:-1], quote(value, safe=""), unquote(value))
    yield json.dumps(value)[1:-1]
    yield from (line.strip() for line in value.splitlines() if len(line) >= LONG_CHARACTERS)


def _leaves(value: ConfigValue) -> Iterator[str]:
    yield str(value.int_value) if value.HasField("int_value") else value.string_value
    for item in (*value.list_value.values, *value.map_value.values.values()):
        yield from _leaves(item)


class _Redactor:
    def __init__(self) -> None:
        self.hidden: list[str] = []
        """What it has taken out, apart from variables, which go whatever they hold."""

    def copy_of(self, spec: JobSpec) -> JobSpec:
        copy = JobSpec()
        copy.CopyFrom(spec)
        for name in copy.env:
            copy.env[name] = HIDDEN
        copy.pip[:] = [self.url(line) for line in copy.pip]
        if copy.HasField("function"):
            copy.function.storage_path = self.url(copy.function.storage_path)
            self._map(copy.function.config)
        else:
            copy.script.args[:] = self._arguments(list(copy.script.args))
        return copy

    def text(self, text: str) -> str:
        text = self._pairs(self.url(text))
        for shape in (PRIVATE_KEY, TOKEN):
            self.hidden += [match[0] for match in shape.finditer(text)]
            text = shape.sub(HIDDEN, text)
        return text

    def url(self, text: str) -> str:
        return URL_SECRETS.sub(self._url_part, text) if "://" in text else text

    def _pairs(self, text: str) -> str:
        pieces, done = [], 0
        for name in PAIR_NAME.finditer(text):
            if name.start() < done or not may_name_a_secret(name[1]):
                continue
            found = PAIR_VALUE.match(text, name.end())
            assert found
            start, end = found.span(found.lastindex or 0)
            value = shown = text[start:end]
            if _is_secret(name[1], value) and not (HIDDEN in value or TRIVIAL.fullmatch(value)):
                self.hidden.append(value)
                shown = HIDDEN
            pieces += [text[done:start], shown]
            done = end
        return "".join([*pieces, text[done:]])

    def _url_part(self, match: re.Match[str]) -> str:
        part = match[0]
        if match.string[match.start() - 1] == "?":
            pairs = (pair.partition("=") for pair in part.split("&"))
            self.hidden += [
                value
                for name, _, value in pairs
                if may_name_a_secret(name) or len(value) >= LONG_CHARACTERS
            ]
        elif ":" in part:
            self.hidden.append(part.partition(":")[2])
        elif len(part) >= LONG_CHARACTERS:  # A token, and not a user's name.
            self.hidden.append(part)
        return HIDDEN

    def _map(self, values: Mapping[str, ConfigValue]) -> None:
        for name, value in values.items():
            if _is_secret(name, value.string_value):
                self.hidden += _leaves(value)
                value.string_value = HIDDEN
            else:
                self._value(value)

    def _value(self, value: ConfigValue) -> None:
        if value.HasField("string_value"):
            value.string_value = self.text(value.string_value)
        self._map(value.map_value.values)
        for item in value.list_value.values:
            self._value(item)

    def _arguments(self, arguments: list[str]) -> list[str]:
        shown = []
        for before, argument in zip(["", *arguments], arguments, strict=False):
            name, equals, value = argument.partition("=")
            follows_secret_flag = (
                before.startswith("-") and "=" not in before and _is_secret(before, argument)
            )
            if follows_secret_flag and not argument.startswith("--"):
                self.hidden.append(argument)
                shown.append(HIDDEN)
            elif equals and _is_secret(name, value) and "://" not in name:
                self.hidden.append(value)
                shown.append(f"{name}={HIDDEN}")
            else:
                shown.append(self.text(argument))
        return shown
