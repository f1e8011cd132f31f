"""Every limit of the API. docs/operating.md says what happens past each."""

# One request, or one message of a stream, as the server takes it.
MESSAGE_BYTES = 4 << 20
# Ray's Jobs API takes no larger package.
UPLOAD_BYTES = 100 << 20
UNPACKED_BYTES = 1 << 30
PAGE_SIZE = 1000
# In one call for a run's timelines.
TIMELINE_METRICS = 24
# One call for a log's lines: what it reads, what it returns and what it looks for.
LOG_SCAN_BYTES = 4 << 20
LOG_LINES = 500
LOG_LINE_BYTES = 256 << 10
LOG_SEARCH_CHARACTERS = 200
# Such calls at once, for the whole server.
LOG_LINE_CALLS = 256

# For each stream.
LOG_BYTES_PER_SECOND = 16 << 20
# For each agent. A message counts as one event more for each EVENT_BYTES that it holds.
EVENTS_PER_SECOND = 5000
EVENT_BYTES = 4 << 10

# Open at one time. Each kind has its own count, so that no kind crowds out another.
AGENT_STREAMS = 8192
WATCH_STREAMS = 1024
LOG_STREAMS = 256
EXPORT_STREAMS = 32
UPLOAD_STREAMS = 64
# Health watches and reflection, which take no token.
ANONYMOUS_STREAMS = 512

# What a server keeps of ended jobs, unless it is told otherwise.
KEEP_DAYS = 90
KEEP_BYTES = 8 << 30
