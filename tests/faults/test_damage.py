"""Damaged files in a device's folder, and a run that goes back to an older copy of itself."""

import json
import random
import shutil

import pytest

from edgemapo.core.errors import UserError
from edgemapo.core.notices import notice
from edgemapo.core.protocol import messages
from edgemapo.core.protocol.messages import Chunk, Fetch, Invitation, Status, Update
from edgemapo.edge_client.predict import current_model
from edgemapo.edge_client.state import StateFolder
from support.conversation import Conversation, digests
from support.processes import Trial

DAMAGE = {
    "cut": lambda old: old[:-9],
    "changed": lambda old: old[:-9] + b"\x7f" * 9,
    "grown": lambda old: old * 3 + bytes(9),
    "empty": lambda old: b"",
}


def assert_mended(talk):
    result = talk.run()
    assert digests(result) == {result["model_digest"]}
    assert current_model(talk.folder / "bo").weights.tobytes() == talk.aggregator.history.weights.tobytes()


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("pattern", ["weights-*", "part-weights-*", "part-bundle-*"])
def test_damaged_weights_and_downloads_are_mended(pattern, damage, bundle, tmp_path):
    with Conversation(tmp_path, bundle, preset="fedavg") as talk:
        talk.run(to_round=3)
        talk.stop_device("bo", will=False)
        (path,) = (tmp_path / "bo").glob(pattern.removeprefix("part-"))
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
        if pattern.startswith("part-"):  # under the name that it will ask for
            name = path.name if "bundle" in pattern else f"{path.name.rpartition('-')[0]}-3"
            path.rename(path.with_name(f"part-{name}"))
        talk.start_device("bo")
        assert_mended(talk)
    assert not list((tmp_path / "bo").glob("part-*"))


@pytest.mark.parametrize("format", ["\x07", None, [2], -1, 0, 1.5, 73_215_488])
def test_a_format_that_is_rubbish_is_damage(format, bundle, tmp_path):
    with Conversation(tmp_path, bundle) as talk:
        talk.run(to_round=3)
        path = tmp_path / "bo/state.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": format}))
        talk.start_device("bo")
        assert_mended(talk)


def test_a_later_format_is_left_alone(tmp_path):
    (tmp_path / "state.json").write_text('{"format": 2}')
    for read in (StateFolder, current_model):
        with pytest.raises(UserError, match="newer edgemapo"):
            read(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["state.json"]


def test_a_bundle_that_is_damaged_while_in_use_is_fetched_again(bundle, tmp_path):
    with Conversation(tmp_path, bundle, ["bo"], evaluate_every=2) as talk:
        talk.run(to_round=1)  # the graph that scores is not loaded yet
        (path,) = (tmp_path / "bo").glob("bundle-*")
        path.write_bytes(b"rubbish")
        assert_mended(talk)
        assert any(status.obstacle == notice("damaged bundle") for status in talk.sent("bo", Status))
    assert path.read_bytes() == bundle.path.read_bytes()


def test_a_card_that_fails_during_a_download_is_named_and_tried_again(bundle, tmp_path):
    def tamper(name, upward, message):
        if isinstance(message, Chunk) and len(talk.sent("bo", Fetch)) == 1:
            next((tmp_path / "bo").glob("part-*")).unlink()
        return [message]

    with Conversation(tmp_path, bundle, ["bo"]) as talk:
        talk.tamper = tamper
        assert_mended(talk)
        assert any(
            status.obstacle and status.obstacle.kind == "cannot store download" for status in talk.sent("bo", Status)
        )


@pytest.mark.parametrize("hears_the_announcement", [True, False])
def test_devices_follow_a_run_that_is_restored_from_an_older_copy(hears_the_announcement, bundle, tmp_path):
    with Conversation(tmp_path, bundle, rounds=8) as talk:
        talk.run(to_round=2)
        shutil.copytree(tmp_path / "run", tmp_path / "copy")
        talk.start_aggregator()
        talk.run(to_round=6)
        talk._serving.close()
        shutil.rmtree(tmp_path / "run")
        shutil.copytree(tmp_path / "copy", tmp_path / "run")
        talk.wire.clear()
        talk.start_aggregator()
        if not hears_the_announcement:
            talk.wire.clear()
            for device in talk.devices.values():
                device.connected(talk.now)
        assert_mended(talk)
        assert "late" not in talk.aggregator.store.events.counts()


def test_a_repeated_stamp_gets_the_stored_answer_only_for_the_same_weights(bundle, tmp_path):
    with Conversation(tmp_path, bundle, ["bo"]) as talk:
        talk.run(to_round=2)
        invitation, update = talk.sent("bo", Invitation)[-1], talk.sent("bo", Update)[-1]

        def answer(digest):
            talk.wire.clear()
            talk.deliver("bo", False, messages.encode(Invitation(**vars(invitation) | {"digest": digest})))
            return messages.decode(talk.wire[-1][2])

        assert answer(invitation.digest) == update
        assert answer(bytes(8)).round == -1


def test_a_refusal_is_logged_once(bundle, tmp_path, caplog):
    with Conversation(tmp_path, bundle, ["bo"]) as talk:
        for payload in [b"\x92\x02\x00", b"\xc1"] * 20:
            talk.deliver("bo", False, payload)
    assert caplog.text.count("speaks protocol 2") == caplog.text.count("not a message") == 1


@pytest.mark.slow
def test_a_client_starts_on_a_folder_of_rubbish(mosquitto, bundle, data_file, processes):
    trial = Trial(processes, mosquitto.url, bundle, data_file, preset="fedavg").start().advance(5)
    dice, cards = random.Random(0), [trial.state(name) for name in trial.names]
    for client in trial.clients.values():
        client.kill()
        client.wait()
    run = json.loads((cards[0] / "state.json").read_text())["run"]
    extra = ["client.log.1", "last-crash", "last-exit", "entries-0", "part-x", f"weights-{run}-1x", ".weights-1-1.tmp"]
    for card, spared in zip(cards, [(), ("state.json", "bundle-")], strict=True):
        for path in [*card.rglob("*"), *(card / name for name in extra)]:
            if not path.is_dir() and not path.name.startswith(spared):
                path.write_bytes(dice.randbytes(100_000))
    for name in trial.names:
        trial.client(name)
    result = trial.advance().finish()
    assert "refused malformed" not in result["events"]
    for card in cards:
        assert "Started edgemapo" in (card / "client.log").read_text()
        assert len(list(card.glob("*weights-*"))) == 1 and not list(card.glob("part-*"))
