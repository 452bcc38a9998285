"""Both state machines, in conversation."""

from dataclasses import replace

import numpy as np
import pytest

from edgemapo.core.errors import UserError
from edgemapo.core.method import codec
from edgemapo.core.method.codec import Coding
from edgemapo.core.protocol.messages import Fetch, Invitation, Update
from support.conversation import Conversation, digests, faults
from support.databases import sql_value


@pytest.fixture(scope="module")
def undisturbed(bundle, tmp_path_factory):
    with Conversation(tmp_path_factory.mktemp("calm"), bundle) as talk:
        return talk.run()["model_digest"]


def not_finite(update, layout):
    return replace(update, vectors={"b": codec.encode(np.full(layout.k, np.nan, np.float32), layout, Coding())})


@pytest.mark.parametrize(
    ("reason", "spoil"),
    [
        ("malformed", lambda update, _: [b"\xc1 nonsense"]),
        ("malformed", lambda update, _: [replace(update, rows=0)]),
        ("duplicate", lambda update, _: [update, update]),
        ("stale", lambda update, _: [replace(update, stamp=replace(update.stamp, attempt=99))]),
        ("wrong-size", lambda update, _: [replace(update, vectors={"b": update.vectors["b"][:-1]})]),
        ("non-finite", lambda update, layout: [not_finite(update, layout)]),
        ("non-finite", lambda update, _: [replace(update, loss=float("inf"))]),
    ],
)
def test_a_bad_update_is_refused_counted_and_logged(reason, spoil, bundle, tmp_path, caplog):
    def tamper(name, upward, message):
        if name == "bo" and isinstance(message, Update) and message.stamp.round == 2:
            talk.tamper = lambda name, upward, message: [message]
            return spoil(message, bundle.layout("default"))
        return [message]

    with Conversation(tmp_path, bundle) as talk:
        talk.tamper = tamper
        result = talk.run()
    assert faults(result) == {f"refused {reason}": 1}
    assert f"'bo': refused {reason}" in caplog.text
    assert result["rounds"] == 6 and digests(result) == {result["model_digest"]}
    assert result["devices"]["ann"]["updates"] == 6 >= result["devices"]["bo"]["updates"]


def test_lost_messages_change_nothing(bundle, tmp_path, undisturbed):
    with Conversation(tmp_path, bundle, deadline_s=1000) as talk:
        count = iter(range(10**6))
        talk.tamper = lambda name, upward, message: [message] * (next(count) % 11 != 0)
        result = talk.run()
    assert digests(result) == {undisturbed}


def test_a_resumed_run_ends_like_an_undisturbed_one(bundle, tmp_path, undisturbed):
    with Conversation(tmp_path, bundle) as talk:
        talk.run(to_round=3)
        talk.start_aggregator()
        assert digests(talk.run()) == {undisturbed}


@pytest.mark.parametrize(("grace_s", "waited_s"), [(5, 5), (100, 20)])
def test_a_silent_device_costs_its_grace_or_one_deadline(grace_s, waited_s, bundle, tmp_path):
    with Conversation(tmp_path, bundle, deadline_s=20, grace_s=grace_s) as talk:
        talk.run(to_round=2)
        talk.stop_device("di", will=False)
        talk.run(to_round=6)
        assert waited_s <= talk.now < waited_s + 3
        result = talk.run()
    assert result["absent"] == ["di"] and result["devices"]["di"]["model_digest"] != result["model_digest"]


def test_a_round_without_quorum_is_tried_again(bundle, tmp_path):
    with Conversation(tmp_path, bundle, quorum=1.0) as talk:
        talk.run(to_round=2)
        talk.stop_device("di")
        result = talk.run()
    assert faults(result) == {"no quorum": 1} and result["rounds"] == 6


def test_a_status_lost_on_resuming_is_asked_for(bundle, tmp_path):
    with Conversation(tmp_path, bundle) as talk:
        talk.run(to_round=2)
        talk.wire.clear()
        talk.tamper = lambda name, upward, message: [message] * (talk.now > 1 or not upward)
        talk.start_aggregator()
        assert talk.run()["devices"]["di"]["updates"] == 6 and talk.now < 10


def test_cohorts_are_sampled(bundle, tmp_path):
    with Conversation(tmp_path, bundle, per_round=1, rounds=40) as talk:
        result = talk.run()
    updates = [device["updates"] for device in result["devices"].values()]
    assert sum(updates) == 40 and min(updates) > 3 and digests(result) == {result["model_digest"]}


@pytest.mark.parametrize(("away", "snapshot"), [(5, False), (140, True)])
def test_an_absent_device_takes_the_shorter_way_back(away, snapshot, bundle, tmp_path):
    with Conversation(tmp_path, bundle, rounds=150) as talk:
        talk.run(to_round=2)
        talk.stop_device("di")
        talk.run(to_round=2 + away)
        talk.heard.clear()
        talk.start_device("di")
        result = talk.run()
    assert [fetch.name[:7] for fetch in talk.sent("di", Fetch)] == ["weights"] * snapshot
    assert digests(result) == {result["model_digest"]}


def test_fedavg_keeps_no_log_that_nobody_would_replay(bundle, tmp_path):
    with Conversation(tmp_path, bundle, preset="fedavg", rounds=20) as talk:
        talk.run()
        assert sql_value(talk.aggregator.store.folder, "SELECT count(*) FROM log") == 1
    assert not any(invitation.snapshot for invitation in talk.sent("di", Invitation))
    assert len(list(tmp_path.glob("run/checkpoint-*"))) == 3


@pytest.mark.parametrize("pattern", ["entries-*", "bundle-*", "state.json"])
@pytest.mark.parametrize("damage", [lambda old: old[:-9], lambda old: old[:-9] + bytes(9), lambda old: b"\xc1"])
def test_a_damaged_card_is_mended(pattern, damage, bundle, tmp_path, undisturbed):
    with Conversation(tmp_path, bundle) as talk:
        talk.run(to_round=3)
        (path,) = (tmp_path / "bo").glob(pattern)
        path.write_bytes(damage(path.read_bytes()))
        talk.start_device("bo")
        assert digests(talk.run()) == {undisturbed}


def test_divergence_ends_the_run_with_advice(bundle, tmp_path):
    with (
        Conversation(tmp_path, bundle, preset="paper", rate=1e6, rounds=50) as talk,
        pytest.raises(UserError) as error,
    ):
        talk.run()
    assert "diverged" in str(error.value)
