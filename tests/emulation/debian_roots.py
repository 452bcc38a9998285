"""arm64 Debian file trees, unpacked once into the user's cache. No package's own scripts are run."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from support.processes import program

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "edgemapo-tests"

# All of these are on Pi OS Lite. There is no compiler, pip or numpy.
LITE = (
    *("base-files", "base-passwd", "bash", "coreutils", "dash", "diffutils", "findutils", "grep", "gzip", "hostname"),
    *("libc-bin", "libstdc++6", "mawk", "mount", "passwd", "python3-venv", "sed", "systemd", "tar", "util-linux"),
)


def debian_root(suite, packages=LITE):
    """The cached tree, which must be copied before it is changed."""
    root = CACHE / f"{suite}-{hashlib.sha256(' '.join(packages).encode()).hexdigest()[:8]}"
    if not root.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as aside:
            options = ["--quiet", "--variant=extract", "--architectures=arm64", f"--include={','.join(packages)}"]
            mode = "--mode=root" if os.geteuid() == 0 else "--mode=chrootless"
            subprocess.run([program("mmdebstrap"), mode, *options, suite, f"{aside}/root"], check=True)
            Path(aside, "root").rename(root)
    return root


def copy_root(cached, root):
    """A private copy, with the little that the packages' scripts would have set up."""
    subprocess.run(["cp", "-a", "--reflink=auto", cached, root], check=True)
    for name in ("bin", "lib", "sbin"):
        if not (root / name).is_symlink():
            subprocess.run(["cp", "-al", "--remove-destination", root / name, root / "usr"], check=True)
            shutil.rmtree(root / name)
            (root / name).symlink_to(f"usr/{name}")
    for source, target in {
        "base-passwd/passwd.master": "passwd",
        "base-passwd/group.master": "group",
        "libc-bin/nsswitch.conf": "nsswitch.conf",
    }.items():
        shutil.copy(root / "usr/share" / source, root / "etc" / target)
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    (root / "usr/bin/awk").symlink_to("mawk")
    (root / "boot/firmware").mkdir(parents=True)
    return root
