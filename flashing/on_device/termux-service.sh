#!/data/data/com.termux/files/usr/bin/sh
# The `edgemapo` command in Termux, which has no systemd: start, stop, status, and the client's own commands.
set -u
root=$(cd "$HOME/.local/share/edgemapo" && pwd -P) || exit 1
kit=$root/kit
export PYTHONPATH="$kit/edgemapo.zip:$kit/libraries.zip:$root/built"

# After a reboot, a stored process id may be another program's.
alive() {
    pid=$(cat "$root/$1.pid" 2>/dev/null) && grep -qaF "$kit" "/proc/$pid/cmdline" 2>/dev/null
}

end() {
    alive "$1" || return 0
    kill "$pid"
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        alive "$1" || return 0
        sleep 1
    done
    kill -9 "$pid"
}

supervise() {
    trap 'kill $! 2>/dev/null; exit' TERM
    while :; do
        # The client keeps its own log, of bounded size. This one is for a start that fails before that is open.
        python -P -m edgemapo.edge_client client --kit "$kit" --state "$root/state" >"$root/output.log" 2>&1 &
        echo $! >"$root/client.pid"
        wait $!
        echo "exit status $?" >"$root/state/last-exit"
        sleep 10 &
        wait $!
    done
}

case ${1:-status} in
start)
    termux-wake-lock || echo "No wake lock: training will pause while the screen is off." >&2
    alive supervisor && exit 0
    end client # Android may have killed its supervisor alone
    umask 077
    mkdir -p "$root/state"
    nohup sh "$kit/service.sh" supervise </dev/null >/dev/null 2>&1 &
    echo $! >"$root/supervisor.pid"
    ;;
stop)
    end supervisor
    end client
    ;;
status)
    alive supervisor && alive client && echo "Running." && exit 0
    tail -n 5 "$root/output.log" 2>/dev/null
    alive supervisor && echo "Restarting." || echo "Stopped. Start it with 'edgemapo start'."
    exit 1
    ;;
supervise) supervise ;;
doctor) exec python -P -m edgemapo.edge_client "$@" --kit "$kit" --state "$root/state" ;;
*) exec python -P -m edgemapo.edge_client "$@" ;;
esac
