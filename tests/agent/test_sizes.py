"""The quick look that tells whether a file has grown."""

import contextlib
import os

from rankwatch_agent.sessions import SessionFolder


def test_only_a_plain_file_in_the_session_has_a_size(tmp_path):
    (folder := tmp_path / "session/logs").mkdir(parents=True)
    (tmp_path / "outside").write_text("secret")
    (folder / "own").write_text("abc")
    (folder / "soft").symlink_to(tmp_path / "outside")
    (folder / "hard").hardlink_to(tmp_path / "outside")
    (folder.parent / "up").symlink_to(tmp_path)
    os.mkfifo(folder / "pipe")
    with contextlib.closing(SessionFolder("session", str(folder.parent))) as session:
        before = os.listdir("/proc/self/fd")
        assert session.size_of("logs", "own") == 3
        for name in ("soft", "hard", "pipe", "missing"):
            assert session.size_of("logs", name) is None
        assert session.size_of("up", "own") is session.size_of("up", "outside") is None
        assert len(os.listdir("/proc/self/fd")) <= len(before)
