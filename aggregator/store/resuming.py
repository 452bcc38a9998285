"""What may change when a run is resumed, so that its report never describes something that did not run."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ...core.errors import UserError
from ..settings import Settings

if TYPE_CHECKING:
    from .database import Store

# These say how long to wait and when to look, so the figures of a finished run hold whatever they are.
_HARMLESS = {"rounds", "min_devices", "deadline_s", "grace_s", "evaluate_every", "panel", "profile"}


def record_choices(store: Store, settings: Settings, inputs: Mapping[str, str], *, until: str | None) -> None:
    """Store what this command was given, or refuse it.

    `inputs` names what else the figures depend on, such as a digest of the test data; one that is empty was left
    out, which is no change. `until` is the text of that option, since a new value makes a finished run go on.
    """
    facts = store.facts
    if store.round:
        before = store.settings
        changes = [
            f"{name} {value!r} instead of {vars(before)[name]!r}"
            for name, value in vars(settings).items()
            if value != vars(before)[name] and name not in _HARMLESS
        ]
        changes += [
            f"other {name}" for name, value in inputs.items() if value and facts.inputs.get(name, value) != value
        ]
        goes_on = settings.rounds > before.rounds or until not in (None, facts.until and facts.until.text)
        if facts.finished and not goes_on:
            if settings.rounds < min(store.round, before.rounds):
                changes.append(f"{settings.rounds} rounds")
            if changes:
                raise UserError(
                    f"{store.folder} holds a finished run of {store.round} rounds, and this asks for "
                    f"{', '.join(changes)}. Give a new --out to start afresh, or more --rounds to train that model on."
                )
        elif changes:
            store.events.add(store.round, "", "settings changed", f"resumed with {', '.join(changes)}")
    store.settings = settings
    facts.inputs = dict(inputs) | facts.inputs | {name: value for name, value in inputs.items() if value}
