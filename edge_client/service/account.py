"""The user that the installed client runs as, and what is out of its reach."""

import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...core.errors import UserError

USER = "edgemapo"
_PRIVATE_FOLDERS = ("/tmp", "/var/tmp")  # the unit has PrivateTmp


def can_become_service_user() -> bool:
    try:
        pwd.getpwnam(USER)
    except KeyError:
        return False
    return os.geteuid() == 0


@contextmanager
def as_service_user() -> Iterator[None]:
    """For root. The whole process has that user's rights meanwhile, and so have the programs that it starts."""
    user, users, groups, extra_groups = pwd.getpwnam(USER), os.getresuid(), os.getresgid(), os.getgroups()
    try:
        os.initgroups(USER, user.pw_gid)
        os.setresgid(user.pw_gid, user.pw_gid, user.pw_gid)
        os.setresuid(user.pw_uid, user.pw_uid, 0)
        yield
    finally:
        os.setresuid(*users)
        os.setresgid(*groups)
        os.setgroups(extra_groups)


def check_reach(data: Path) -> None:
    """Call as the service's user. A path that does not exist yet is left for the data's reader to name."""
    data = Path(os.path.realpath(data))
    for folder in filter(data.is_relative_to, _PRIVATE_FOLDERS):
        raise UserError(f"The service has a {folder} of its own, and cannot see {data}. Move it to /srv/edgemapo.")
    for path, mode, letters in _needed_rights(data):
        if os.path.exists(path) and not os.access(path, mode):
            raise UserError(
                f"The client runs as the user {USER}, who may not open {path}. Move the data to /srv/edgemapo, or "
                f"allow it: sudo chgrp {USER} PATH && sudo chmod g+{letters} PATH"
            )


def _needed_rights(data: Path) -> Iterator[tuple[Path, int, str]]:
    for folder in reversed(data.parents):
        yield folder, os.X_OK, "x"
    yield data, *_reading(data)
    for folder, folders, files in os.walk(data):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "lost+found"]
        for path in (Path(folder, name) for name in (*folders, *files) if not name.startswith(".")):
            yield path, *_reading(path)


def _reading(path: Path) -> tuple[int, str]:
    return (os.R_OK | os.X_OK, "rx") if os.path.isdir(path) else (os.R_OK, "r")
