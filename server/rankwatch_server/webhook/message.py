"""The body of a post: `text` for Slack, and typed fields for other receivers."""

import copy
import html
import itertools
from collections.abc import Iterable
from typing import Any

from google.protobuf.json_format import MessageToDict

from rankwatch_protos.v1.failure_pb2 import Cause, Confidence, Failure
from rankwatch_protos.wording.ranks import name_ranks
from rankwatch_server.page_paths import run_path
from rankwatch_server.scrubbing.fingerprints import find_values
from rankwatch_server.scrubbing.scrubber import Scrubber
from rankwatch_server.webhook.news import News

# With these the text stays under 4,000 characters, at which Slack splits a message.
LINE_CHARACTERS = 300
MOST_LINES = 3
SHORT_ID_CHARACTERS = 8


def compose(news: News, dashboard_url: str | None = None) -> dict[str, Any]:
    job, run, failure = news.job.job, news.run.run, copy.deepcopy(news.failure)
    sources = (part.SerializeToString() for part in (news.job, news.run, failure) if part)
    scrubber = Scrubber(find_values(news.job.secret_fingerprints, sources))
    subject = f"job {job.id}" if job.id else f"run {run.name}"
    names_it = job.id and (len(job.run_ids) < 2 or not run.id)
    reference = job.id if names_it else run.id[:SHORT_ID_CHARACTERS]
    body: dict[str, Any] = {
        "id": scrubber.text(news.key),
        "jobId": scrubber.text(job.id),
        "settled": news.settled,
    }
    if failure is None:
        lines = [scrubber.text(f"{subject} is LOST: {job.state_details}")]
    else:
        scrubber.message(failure)
        body["failure"] = MessageToDict(failure)
        lines = [f"{scrubber.text(subject)}: {failure.summary}", *_details(failure)]
        if not news.settled:
            lines.append("Evidence may still arrive and change this verdict.")
    if dashboard_url:
        body["dashboardUrl"] = dashboard_url + run_path(scrubber.text(run.id or job.id))
        lines.append(body["dashboardUrl"])
    lines.append(f"rankwatch why {scrubber.text(reference)}")
    # Without mrkdwn, Slack also leaves a bare @channel and the job's own * and _ alone.
    return {"text": "\n".join(map(_for_slack, lines)), "mrkdwn": False, **body}


def _details(failure: Failure) -> list[str]:
    cause = Cause.Name(failure.cause).removeprefix("CAUSE_")
    confidence = Confidence.Name(failure.confidence).removeprefix("CONFIDENCE_").lower()
    where = [
        failure.hostname,
        f"pid {failure.pid}" if failure.pid else "",
        f"attempt {failure.attempt}" if failure.attempt else "",
    ]
    return [
        *_field("culprit", [name_ranks(failure.culprit_ranks)] if failure.culprit_ranks else []),
        *_field("cause", [f"{cause}, {confidence} confidence"]),
        *_field("where", [", ".join(filter(None, where))]),
        *_field("evidence", (evidence.text for evidence in failure.evidence)),
        *_field("victims", [name_ranks(failure.victim_ranks)] if failure.victim_ranks else []),
        *_field("not seen", ["; ".join(failure.blind_spots)]),
        *_field("try", failure.advice),
    ]


def _field(label: str, texts: Iterable[str]) -> list[str]:
    return [f"{label}: {text}" for text in itertools.islice(filter(None, texts), MOST_LINES)]


def _for_slack(line: str) -> str:
    """Escaped, so that a job's text can't mention a channel or disguise a link."""
    line = html.escape(" ".join(line.split()), quote=False)
    if len(line) <= LINE_CHARACTERS:
        return line
    start, ampersand, rest = line[: LINE_CHARACTERS - 1].rpartition("&")
    return f"{start}…" if ampersand and ";" not in rest else f"{start}{ampersand}{rest}…"
