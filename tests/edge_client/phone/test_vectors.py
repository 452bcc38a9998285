"""Both clients against the published vectors. Each answers every case, and the same tests judge both."""

import base64
import dataclasses
import json
import random
import zlib
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import msgpack
import numpy as np
import pytest

from edgemapo.core.errors import PeerError
from edgemapo.core.method import codec, seeds
from edgemapo.core.method.layout import Layout
from edgemapo.core.method.replay import Entry, digest, replay
from edgemapo.core.protocol import messages
from edgemapo.core.protocol.schema import parse
from edgemapo.edge_client import device
from edgemapo.edge_client.data.table import Table, prepare
from edgemapo.edge_client.state import StateFolder
from edgemapo.edge_client.trainer import Trainer
from support.node import run_under_node
from support.paths import ROOT

VECTORS = json.loads((ROOT / "docs/reference/test-vectors.json").read_text())
RUN = VECTORS["run"]


def bits(numbers):
    return np.asarray(numbers, "<f4").tobytes().hex()


def altered_messages():
    """Valid messages with one byte changed, and messages on either side of each limit of length."""
    generator, payloads = random.Random(0), []
    for case in generator.choices(VECTORS["messages"] + VECTORS["other_spellings"], k=10_000):
        payload = bytearray.fromhex(case["hex"])
        payload[generator.randrange(len(payload))] = generator.randrange(256)
        payloads.append(payload)
    stamp = [7, 1, 0, 2]
    for extra in (0, 1):
        long_text = [1, 8, "a" * (2**16 + extra), 1]
        long_list = [1, 1, stamp, b"", 0, [[1, b""]] * (2**16 + extra)]
        long_map = [1, 5, stamp, [1, 2], 1, 0.5, 0.5, 1, {str(number): b"" for number in range(64 + extra)}]
        payloads += map(msgpack.packb, (long_text, long_list, long_map))
    return [{"hex": payload.hex()} for payload in payloads]


class Workspace:
    """A real state folder and trainer, on the rows of one of the vectors' runs."""

    def __init__(self, state, run):
        self.state, self.run, self.model = state, run, None
        self.begin_download, self.end_download = state.begin_download, state.end_download

    def join(self, run):
        self.model = self.state.join(run)
        return self.model and (self.model, Trainer(self.model.bundle, run.layout, self.model.weights))

    def dataset(self, rows):
        x, y = np.float32(self.run["x"]), np.array(self.run["y"])
        return prepare(Table(x, y, is_test=np.zeros(len(y), bool)), rows)

    def usage(self):
        return messages.Usage(bytes_up=0, bytes_down=0)

    def health(self):
        return None

    def switch(self, activity, catch_up_bytes=0):
        pass


class PythonClient:
    """A method for each list of vectors, as under_node.ts has for the page."""

    def expansions(self, case):
        return bits(parse(Layout, case["layout"]).expand(case["seed"], case["draw"]))

    def codings(self, case):
        return bits(codec.decode(bytes.fromhex(case["hex"]), parse(Layout, case["layout"])))

    def replays(self, case):
        weights = np.float32(case["weights"])
        entries = [Entry(entry["draw"], bytes.fromhex(entry["hex"])) for entry in case["entries"]]
        replay(weights, parse(Layout, case["layout"]), case["seed"], entries)
        return digest(weights).hex()

    def encodings(self, case):
        layout, coding = parse(Layout, case["layout"]), codec.Coding(**case["coding"])
        with mock.patch.object(seeds, "uniform", lambda *_: np.float32(case["uniform"])):
            return codec.encode(np.float32(case["b"]), layout, coding).hex()

    def other_spellings(self, case):
        message = messages.decode(bytes.fromhex(case["hex"]))
        fields = json.loads(json.dumps(dataclasses.asdict(message), default=bytes.hex))
        return {"kind": type(message).__name__, "fields": fields}

    def messages(self, case):
        return self.other_spellings(case) | {"hex": messages.encode(messages.decode(bytes.fromhex(case["hex"]))).hex()}

    def trainings(self, case):
        return self._reaction(case["invitation"])

    def whitened_trainings(self, case):
        return self._reaction(case["invitation"], VECTORS["whitened_run"])

    def pretrained_trainings(self, case):
        run = VECTORS["pretrained_run"]
        return self._reaction(case["invitation"], run | {key: np.array(run[key])[case["rows"]] for key in "xy"})

    head_sums = pretrained_trainings

    def refusals(self, case):
        return self._reaction(case["hex"])

    def altered(self, case):
        try:
            messages.decode(bytes.fromhex(case["hex"]))
        except PeerError:
            return False
        return True

    def _reaction(self, payload, run=RUN):
        """A device that has joined the vectors' run is given `payload`."""
        with TemporaryDirectory() as folder, closing(StateFolder(Path(folder))) as state:
            sent, workspace = [], Workspace(state, RUN | run)
            client = device.Device("ann", boot=1, workspace=workspace, publish=sent.append)
            client.receive(bytes.fromhex(run["announcement"]), now=0)
            chunk = messages.Chunk(messages.decode(sent[0]).name, offset=0, data=base64.b64decode(run["bundle"]))
            client.receive(messages.encode(chunk), now=0)
            sent.clear()
            with mock.patch.object(device.log, "warning") as warning:
                client.receive(bytes.fromhex(payload), now=0)
            return {"sent": [each.hex() for each in sent], "refused": warning.called, "round": workspace.model.round}


def python_answers(name, cases=None):
    return [getattr(PythonClient(), name)(case) for case in cases or VECTORS[name]]


@pytest.fixture(scope="module")
def page_answers(tmp_path_factory):
    vectors = tmp_path_factory.mktemp("vectors") / "vectors.json"
    vectors.write_text(json.dumps(VECTORS | {"altered": altered_messages()}))
    return run_under_node(Path(__file__).with_name("under_node.ts"), vectors.parent, vectors)


@pytest.fixture(params=["python", pytest.param("page", marks=pytest.mark.slow)])
def answered(request):
    """Gives each case of a list, with one client's answer to it."""
    answers = python_answers if request.param == "python" else request.getfixturevalue("page_answers").get
    return lambda name: zip(VECTORS[name], answers(name), strict=True)


def test_a_seed_expands(answered):
    for case, a in answered("expansions"):
        assert a == bits(case["a"])


def test_b_is_decoded(answered):
    for case, b in answered("codings"):
        assert b == bits(case["b"])


def test_entries_replay(answered):
    for case, found in answered("replays"):
        assert found == case["digest"]


def test_b_is_encoded(answered):
    for case, coded in answered("encodings"):
        data = bytes.fromhex(coded)
        if data[0] & 0x80:  # libraries deflate differently
            data = bytes([data[0] & 0x7F]) + zlib.decompress(data[1:], wbits=-15)
        assert data.hex() == case["hex"], case["coding"]


def test_messages_are_read_and_written(answered):
    for case, answer in answered("messages"):
        assert answer == case


def test_other_spellings_are_read(answered):
    for case, answer in answered("other_spellings"):
        assert answer == {"kind": case["kind"], "fields": case["fields"]}, case["what"]


@pytest.mark.parametrize("name", ["trainings", "whitened_trainings", "pretrained_trainings"])
def test_an_invitation_to_train_is_answered(name, answered):
    for case, reaction in answered(name):
        (update,) = (messages.decode(bytes.fromhex(each)) for each in reaction["sent"])
        assert not reaction["refused"]
        assert np.frombuffer(update.vectors["b"], "<f4", offset=1) == pytest.approx(case["b"], abs=1e-5), case["what"]
        assert [update.loss, update.loss_before] == pytest.approx([case["loss"], case["loss_before"]], abs=1e-5)


def test_an_invitation_to_sum_is_answered(answered):
    for case, reaction in answered("head_sums"):
        (update,) = (messages.decode(bytes.fromhex(each)) for each in reaction["sent"])
        assert update.vectors.keys() == {"sums"} and (update.rows, update.steps) == (len(case["rows"]), 1)
        sums = np.frombuffer(update.vectors["sums"], "<f4")
        assert sums == pytest.approx(case["sums"], abs=1e-5, rel=1e-5), case["what"]
        assert ((sums == 0) == (np.array(case["sums"]) == 0)).all(), case["what"]
        assert update.loss == update.loss_before == pytest.approx(case["loss"], abs=1e-5)


def test_bad_messages_are_refused_and_not_answered(answered):
    for case, reaction in answered("refusals"):
        assert reaction == {"sent": [], "refused": True, "round": case["round"]}, case["what"]


@pytest.mark.slow
def test_the_page_takes_exactly_the_messages_that_python_takes(page_answers):
    cases = altered_messages()
    taken = python_answers("altered", cases)
    assert 0.2 < np.mean(taken) < 0.8
    verdicts = zip(cases, taken, page_answers["altered"], strict=True)
    assert [case["hex"][:200] for case, by_python, by_page in verdicts if by_python != by_page] == []


@pytest.mark.slow
def test_the_text_of_a_failure_stays_on_the_page(page_answers):
    sent = bytes.fromhex(page_answers["failure"])
    assert "Jane Doe" in page_answers["shown_failure"] and b"Jane" not in sent
    assert messages.decode(sent).obstacle == messages.Notice("page failed")


@pytest.mark.slow
def test_the_page_runs_its_trunk_once_a_row(page_answers):
    assert page_answers["trunk_runs"] == len(VECTORS["head_sums"][0]["rows"])


@pytest.mark.slow
def test_withdrawing_consent_stops_work_that_has_begun(page_answers):
    (status,) = (messages.decode(bytes.fromhex(each)) for each in page_answers["withdrawn"]["sent"])
    assert status.obstacle == messages.Notice("no consent")


def test_the_vectors_cover_every_coding_and_kind_of_message():
    assert {int(case["hex"][:2], 16) for case in VECTORS["codings"]} >= {*codec.BITS, 0x80 | 8, 0x80 | 32}
    assert {case["coding"]["bits"] for case in VECTORS["encodings"]} == set(codec.BITS)
    assert {case["kind"] for case in VECTORS["messages"]} == {kind.__name__ for kind in messages.Message.__args__}
