"""The parts of the Run page, and what their templates in templates/run call."""

import shlex

from rankwatch_protos.wording.actions import describe_action
from rankwatch_protos.wording.placements import RANGE_NOTE, amounts_line, memory_range
from rankwatch_protos.wording.tracebacks import last_lines
from rankwatch_server.web.dashboard.render import templates
from rankwatch_server.web.dashboard.run import figures

templates.globals.update(
    RANGE_NOTE=RANGE_NOTE,
    amounts_line=amounts_line,
    command_line=shlex.join,
    describe_action=describe_action,
    figures=figures,
    last_lines=last_lines,
    memory_range=memory_range,
)
