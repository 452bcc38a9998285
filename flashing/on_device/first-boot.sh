#!/bin/sh
# Installs edgemapo's kit on the first boot. It never fails, since a failure would stop the boot.
boot=/boot/firmware
private=/var/lib/edgemapo-kit
log=$boot/edgemapo-first-boot.log

install_kit() {
    (umask 077 && mkdir -p "$private") || return
    if [ -f "$boot/edgemapo-kit.tar" ]; then
        # Anyone with the card can read FAT, so the kit leaves it even if the installation then fails.
        cp "$boot/edgemapo-kit.tar" "$private/kit.tar" && sync || return
        mv "$boot/edgemapo-kit.tar" "$boot/edgemapo-kit.old" && sync
    fi
    [ ! -f "$boot/edgemapo-kit.old" ] || shred -n 0 -z -u "$boot/edgemapo-kit.old"
    rm -rf "$private/kit" && mkdir "$private/kit" &&
        tar -xmf "$private/kit.tar" -C "$private/kit" &&
        python3 -B "$private/kit/install.py" "$@"
}

[ -f "$boot/edgemapo-kit.tar" ] || [ -f "$private/kit.tar" ] || exit 0
if install_kit "$@" >"$log" 2>&1; then
    rm -rf "$private"
else
    echo "FAILED: edgemapo is not installed. Mend the cause above, then flash this card again." >>"$log"
fi
sync
exit 0
