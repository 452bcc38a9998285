"""Commands that run inside an arm64 root, under qemu-user, as on a Cortex-A53."""

from support.processes import program

# onnxruntime crashes on import if /proc/cpuinfo describes the machine's own x86 processor.
CPUINFO = (
    "processor\t: 0\nBogoMIPS\t: 38.40\nFeatures\t: fp asimd evtstrm crc32 cpuid\nCPU implementer\t: 0x41\n"
    "CPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: 0xd03\nCPU revision\t: 4\n\n"
)
ARM64_ELF = r"\x7fELF\x02\x01\x01" + r"\x00" * 9 + r"\x02\x00\xb7\x00"
ARM64_MASK = r"\xff" * 7 + r"\x00" + r"\xff" * 8 + r"\xfe\xff\xff\xff"

# The handler belongs to the sandbox's user namespace (Linux 6.7 and later), not to the machine.
ENTER = """
root=$1 handler=$2; shift 2
mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
[ -e /proc/sys/fs/binfmt_misc/arm64 ] || printf %s "$handler" > /proc/sys/fs/binfmt_misc/register
mount --rbind /dev "$root/dev"
mount --rbind /proc "$root/proc"
mount --bind "$root/etc/cpuinfo" "$root/proc/cpuinfo"
exec env -i PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 QEMU_CPU=cortex-a53 "$@"
"""


def inside(root, *command, user="0:0", offline=False):
    """To be run in a Sandbox. With `offline`, there is not even loopback."""
    (root / "etc/cpuinfo").write_text(CPUINFO)
    (processors := root / "sys/devices/system/cpu").mkdir(parents=True, exist_ok=True)
    for name in ("possible", "present"):
        (processors / name).write_text("0\n")
    handler = f":arm64:M::{ARM64_ELF}:{ARM64_MASK}:{program('qemu-aarch64-static')}:F"
    unshare = [program("unshare"), "--mount", *["--net"] * offline]
    return [*unshare, "sh", "-ec", ENTER, "sh", root, handler, program("chroot"), f"--userspec={user}", root, *command]
