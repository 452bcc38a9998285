#!/data/data/com.termux/files/usr/bin/sh
# Installs or upgrades the client in Termux. Nothing that runs is touched until the new client is known to load.
set -eu
fail() { echo "error: $*" >&2; exit 1; }

[ -n "${PREFIX:-}" ] && command -v pkg >/dev/null || fail "This kit is for Termux on Android. Run it there."
source=$(cd "$(dirname "$0")" && pwd -P)
mkdir -p "$HOME/.local/share/edgemapo"
root=$(cd "$HOME/.local/share/edgemapo" && pwd -P)
kit=$root/kit
again="then run: sh '$source/install.sh'"
(cd "$source" && sha256sum --quiet -c SHA256SUMS) || fail "The kit is damaged. Run 'edgemapo flash termux' again."

pkg install -y python python-pip python-numpy python-onnxruntime python-pillow termux-api ||
    fail "Termux's packages did not install. Check the internet connection, run 'pkg upgrade', $again"

umask 077
chmod 700 "$root"
export PYTHONPATH="$source/edgemapo.zip:$source/libraries.zip:$root/built"
# Termux has no package of xxhash. A build lasts until Termux moves to another Python.
if ! python -P -c 'import xxhash' 2>/dev/null; then
    pkg install -y clang && python -m pip install --upgrade --no-deps --target "$root/built" 'xxhash>=3' ||
        fail "xxhash did not build. Check the internet connection, $again"
fi
python -P -c 'import edgemapo.edge_client.client, edgemapo.edge_client.engine.onnx, PIL.Image' ||
    fail "The client does not load. Run 'pkg upgrade', $again"

sh "$source/service.sh" stop
if [ "$source" != "$kit" ]; then
    mkdir -p "$kit"
    python -P "$source/handover.py" "$source" "$root"
    for file in credential.json edgemapo.zip libraries.zip handover.py install.sh service.sh SHA256SUMS; do
        cp "$source/$file" "$kit/$file"
    done
fi

launcher() {
    printf '#!%s\nexec sh "$HOME/.local/share/edgemapo/kit/service.sh" %s\n' "$(command -v sh)" "$2" >"$1"
    chmod 700 "$1"
}
mkdir -p "$HOME/.termux/boot"
launcher "$HOME/.termux/boot/edgemapo" start
launcher "$PREFIX/bin/edgemapo" '"$@"'
cd "$root" # the client outlives the folder that it was installed from
sh "$kit/service.sh" start
echo "Installed. Check it with 'edgemapo doctor'. To start at boot, install the Termux:Boot app and open it once."
