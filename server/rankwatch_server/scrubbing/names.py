"""Which names announce a secret, and what stands in for one."""

import re

HIDDEN = "[hidden]"
SECRET_NAME = re.compile(
    r"(^|[^a-z]|(?-i:(?<=[a-z])(?=[A-Z])))"  # A word begins, as in hf_token or hfToken.
    r"(passwd|credentials?|creds|token|jwt|auth|authorization|(api|access|private)[_-]?keys?)$"
    r"|(db|sql|redis|smtp|mail|user|admin)[_-]?(pass|pwd)$"
    r"|secret|password|passphrase",
    re.IGNORECASE,
)
SUSPECT_NAME = re.compile(r"[_-](key|pass|pwd|pat)$|(cookie|webhook(_url)?)$", re.IGNORECASE)


def may_name_a_secret(name: str) -> bool:
    """Wider than SECRET_NAME: in text for strangers, hiding too much is the lesser harm."""
    return bool(SECRET_NAME.search(name) or SUSPECT_NAME.search(name))
