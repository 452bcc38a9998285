"""The `resume` command."""

from ..options import RunPath


def resume(run: RunPath) -> None:
    """Let a paused run go on."""
    from ... import resume

    resume(run)
    print(f"{run} is not paused. Rounds go on while `edgemapo serve` runs.")
