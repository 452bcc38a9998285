"""User and network namespaces with only loopback in them, so that nothing started here reaches the machine's."""

import os
import subprocess
from pathlib import Path

from support.processes import EDGEMAPO, program, until


class Sandbox:
    """Commands run as its root, and end with `processes`."""

    def __init__(self, processes):
        self.processes = processes
        as_root = os.geteuid() == 0
        ids = [] if as_root else ["--map-auto", "--map-root-user"]
        holder = processes.spawn([program("unshare"), "--user", "--net", *ids, "sleep", "infinity"])
        proc = Path(f"/proc/{holder.pid}")
        until(lambda: holder.poll() is not None or (proc / "comm").read_text() == "sleep\n")
        assert holder.poll() is None, holder.log.read_text()
        if as_root:
            for name in ("uid_map", "gid_map"):
                (proc / name).write_text("0 0 65536")
        self.enter = [program("nsenter"), f"--target={holder.pid}", "--user", "--net"]
        self.run([program("ip"), "link", "set", "lo", "up"])

    def run(self, command):
        result = subprocess.run([*self.enter, *map(str, command)], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def spawn(self, command):
        return self.processes.spawn([*self.enter, *command])

    def serve(self, bundle, fleet, out, rounds, *options):
        settings = [f"--rounds={rounds}", "--min-devices=1", "--deadline-s=200", *options]
        return self.spawn([*EDGEMAPO, "serve", bundle.path, "--fleet", fleet, "--out", out, *settings])
