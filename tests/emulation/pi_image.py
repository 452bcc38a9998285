"""A card image laid out like Pi OS Trixie's, made of Debian's packages, and the emulated board that boots it.

Pi kernels do not boot on QEMU's `virt` board. Debian's cloud kernel does, and needs no initramfs for an NVMe disk.
"""

import shutil
import subprocess

from emulation.debian_roots import LITE, copy_root, debian_root

from support.processes import program

PACKAGES = (
    *LITE,
    *("cloud-init", "e2fsprogs", "iproute2", "kmod", "linux-image-cloud-arm64", "netplan.io", "systemd-sysv", "udev"),
)
MIB = 1 << 20
BOOT_START_MIB, BOOT_MIB, ROOT_MIB = 8, 256, 1024
DISK_ID = "0ed9e3a9"
HOST_ADDRESS = "10.0.2.2"  # QEMU's user networking leads this to the loopback of QEMU's own namespace.

BOOT_FILES = {
    "cmdline.txt": f"console=serial0,115200 root=PARTUUID={DISK_ID}-02 rootfstype=ext4 fsck.repair=yes rootwait\n",
    "config.txt": "arm_64bit=1\n\n[all]\n",
    "issue.txt": "Raspberry Pi reference 2025-12-04\nGenerated using pi-gen, stage2\n",
    "meta-data": "dsmode: local\ninstance_id: rpios-image\n",
    "network-config": "# No settings.\n",
    "user-data": "#cloud-config\n",
}
ROOT_FILES = {
    # On a busy machine, the emulated udev takes longer to find a partition than systemd would wait.
    "etc/fstab": (
        f"PARTUUID={DISK_ID}-01 /boot/firmware vfat defaults,x-systemd.device-timeout=0 0 0\n"
        f"PARTUUID={DISK_ID}-02 / ext4 defaults,noatime 0 0\n"
    ),
    "etc/hostname": "raspberrypi\n",
    "etc/machine-id": "",
    # With NoCloud alone, cloud-init never looks for a metadata service.
    "etc/cloud/cloud.cfg.d/99_raspberry-pi.cfg": (
        "datasource_list: [NoCloud]\ndatasource:\n  NoCloud:\n    seedfrom: file:///boot/firmware/\n"
    ),
    # Debian's defaults need sshd, locales and apt, which this tree lacks.
    "etc/cloud/cloud.cfg.d/99_stand-in.cfg": "users: []\nssh_genkeytypes: []\nlocale: false\n",
    "etc/systemd/system/cloud-init-main.service.d/seed.conf": "[Unit]\nRequiresMountsFor=/boot/firmware\n",
    "etc/systemd/network/wired.network": "[Match]\nType=ether\n[Network]\nDHCP=ipv4\nLinkLocalAddressing=no\n",
    # Pi OS's dialog that asks for a user's name, ordered as there. Nobody ever answers it.
    "usr/lib/systemd/system/userconfig.service": (
        "[Unit]\nAfter=systemd-user-sessions.service cloud-config.service\n"
        "[Service]\nType=oneshot\nExecStart=/usr/bin/sleep infinity\n"
    ),
}
WANTED = {
    "multi-user.target": ("systemd-networkd", "userconfig"),
    "network-online.target": ("systemd-networkd-wait-online",),
    "cloud-init.target": ("cloud-init-main", "cloud-init-local", "cloud-init-network", "cloud-config", "cloud-final"),
}


def call(name, *arguments, **options):
    return subprocess.run([program(name), *map(str, arguments)], check=True, stdout=subprocess.PIPE, **options).stdout


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def boot_volume(image):
    return f"{image}@@{BOOT_START_MIB * MIB}"


def boot_bytes(image):
    """The whole FAT partition, with whatever deleted files have left in it."""
    with image.open("rb") as file:
        file.seek(BOOT_START_MIB * MIB)
        return file.read(BOOT_MIB * MIB)


def build_image(folder, boot_files=BOOT_FILES):
    root, boot, image = copy_root(debian_root("trixie", PACKAGES), folder / "root"), folder / "boot", folder / "os.img"
    (kernel,) = root.glob("boot/vmlinuz-*")
    write_files(boot, boot_files)
    shutil.copy(kernel, boot / "kernel8.img")
    write_files(root, ROOT_FILES)
    (root / "usr/bin/nc").symlink_to("nc.openbsd")
    for unit in ("getty.target", "systemd-hwdb-update.service"):  # the second is slow, and done in a real image
        (root / "etc/systemd/system" / unit).symlink_to("/dev/null")
    shutil.copy(min(root.glob("usr/share/ca-certificates/*/*.crt")), root / "etc/ssl/certs/ca-certificates.crt")
    version = kernel.name.removeprefix("vmlinuz-")
    call("qemu-aarch64-static", "-L", root, "-0", "depmod", root / "usr/bin/kmod", "-b", root, version)
    for target, services in WANTED.items():
        wants = root / f"etc/systemd/system/{target}.wants"
        wants.mkdir(exist_ok=True)
        for service in services:
            (wants / f"{service}.service").symlink_to(f"/usr/lib/systemd/system/{service}.service")

    root_start_mib = BOOT_START_MIB + BOOT_MIB
    with image.open("wb") as file:
        file.truncate((root_start_mib + ROOT_MIB) * MIB)
    table = f"label: dos\nlabel-id: 0x{DISK_ID}\n{BOOT_START_MIB}MiB,{BOOT_MIB}MiB,c\n{root_start_mib}MiB,,83\n"
    call("sfdisk", "--quiet", image, input=table.encode())
    call("mkfs.vfat", "-F32", "-s4", "-nbootfs", f"--offset={BOOT_START_MIB * 2048}", image, BOOT_MIB * 1024)
    call("mcopy", "-i", boot_volume(image), *boot.iterdir(), "::")
    layout = ["-text4", "-Lrootfs", f"-Eoffset={root_start_mib * MIB}", "-d", root, image, f"{ROOT_MIB}M"]
    call("unshare", "--map-root-user", program("mke2fs"), "-q", "-F", *layout)
    shutil.rmtree(root)
    return image


def board(image):
    """The command that boots `image` as a Pi's firmware would, with the FAT partition's kernel and command line."""
    kernel = image.with_suffix(".kernel")
    call("mcopy", "-o", "-i", boot_volume(image), "::kernel8.img", kernel)
    line = call("mtype", "-i", boot_volume(image), "::cmdline.txt", text=True).strip().replace("serial0", "ttyAMA0")
    return [
        program("qemu-system-aarch64"),
        *("-machine", "virt", "-cpu", "cortex-a53", "-m", "512", "-nodefaults", "-display", "none", "-serial", "stdio"),
        *("-kernel", kernel, "-append", f"{line} systemd.journald.forward_to_console=1 systemd.show_status=0"),
        *("-drive", f"file={image},format=raw,if=none,id=card", "-device", "nvme,drive=card,serial=card"),
        *("-netdev", "user,id=lan,ipv6=off", "-device", "virtio-net-pci,netdev=lan,romfile="),
    ]
