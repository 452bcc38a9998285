"""The `pause` command."""

from ..options import RunPath


def pause(run: RunPath) -> None:
    """Start no round after the current one. Devices stay connected."""
    from ... import pause

    pause(run)
    print(f"{run} is paused after its current round. To go on: edgemapo resume {run}")
