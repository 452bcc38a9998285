"""The phone page in real browsers, through `serve --fleet` and Mosquitto. Screenshots stay in each test's folder."""

import re
from contextlib import ExitStack

import numpy as np
import pytest

import edgemapo
from edgemapo.aggregator.brokers.embedded import free_port
from edgemapo.aggregator.fleet import init
from edgemapo.aggregator.phones.invitations import invite
from edgemapo.aggregator.phones.site import configure
from edgemapo.aggregator.report import report
from edgemapo.edge_client.data import Table
from edgemapo.edge_client.data.held_out import is_held_out
from support.brokers import listening
from support.browsers import HOST, chromium, firefox
from support.conversation import digests
from support.fleets import enrolled_kit, kit_client
from support.paths import ROOT
from support.pretrained import frozen_model
from support.processes import program, progress, until
from support.proxy import Proxy
from support.task import blobs, tiny_model

pytestmark = pytest.mark.slow
MOTION = ROOT / "simulation/demo_data/motion.bundle"
ENDLESS = 1_000_000

# Notes what the page gives its worker.
SPY = """
const post = Worker.prototype.postMessage;
Worker.prototype.postMessage = function (message) {
  if (message.rows) window.given = Object.fromEntries(Object.entries(message.rows).map(([k, v]) => [k, [...v]]));
  post.call(this, message);
};
"""
# Sensor events at 60 Hz. Along x, the acceleration in g is the event's time in seconds.
MOVE = """([from, to]) => {
  for (let tick = 60 * from; tick <= 60 * to; tick++) {
    const event = new DeviceMotionEvent("devicemotion", {
      accelerationIncludingGravity: { x: (9.80665 * tick) / 60, y: 0, z: 9.80665 },
      rotationRate: { alpha: 180, beta: 90, gamma: -45 },
    });
    dispatchEvent(Object.defineProperty(event, "timeStamp", { value: (1000 * tick) / 60 }));
  }
}"""


def shows(page, selector, pattern):
    until(lambda: re.search(pattern, page.inner_text(selector)), 60)


class Scene:
    """A fleet, and a phone that reaches it through a proxy that counts bytes and can drop a connection."""

    def __init__(self, folder, processes, stack):
        program("mosquitto")
        self.folder, self.processes, self.stack, self.run = folder, processes, stack, folder / "run"
        self.fleet = init(folder / "fleet", ["127.0.0.1"], port=free_port())
        self.site = configure(self.fleet, port=free_port(), hosts=[HOST])
        self.proxy = stack.enter_context(Proxy(self.site.port))

    def serve(self, bundle, rounds=ENDLESS, devices=1, *options):
        places = ["--fleet", self.fleet.folder, "--out", self.run, *options]
        process = self.processes.start("serve", bundle, *places, f"--rounds={rounds}", f"--min-devices={devices}")
        until(lambda: listening(self.site.port))
        return process

    def join(self, engine=chromium):
        (authority := self.folder / "authority.crt").write_bytes(self.site.authority)
        page = self.stack.enter_context(engine(self.folder / "home", authority))
        if engine is chromium:
            page.add_init_script(SPY)
        self.url = f"https://{HOST}:{self.proxy.port}/#{invite(self.fleet, 'phone', host=HOST).token}"
        page.goto(self.url)
        page.click("#join")
        shows(page, "#model", "motion|Sequential")
        return page

    def trains(self):
        """Wait for more of the phone's updates to reach the aggregator."""

        def updates():
            return progress(self.run)["devices"].get("phone", {}).get("updates", 0)

        before = updates()
        until(lambda: updates() > before + 3, 90)


@pytest.fixture
def scene(tmp_path, processes):
    with ExitStack() as stack:
        yield Scene(tmp_path, processes, stack)


@pytest.mark.parametrize("engine", [chromium, firefox])
def test_a_browser_and_a_python_device_end_with_one_digest(engine, scene, bundle, processes):
    table, data_file = blobs(), scene.folder / "rows.npz"
    np.savez(data_file, x=table.x, y=table.y, is_test=table.is_test)
    processes.start(*kit_client(enrolled_kit(scene.fleet, "ann", scene.folder, data_file)))
    aggregator = scene.serve(bundle.path, devices=2)
    page = scene.join(engine)
    assert "#" not in page.evaluate("location.href")
    page.set_input_files("#file", data_file)
    shows(page, "#rows", "^450 rows to train on, 150 held out.")
    shows(page, "#state", "has not agreed")
    assert not progress(scene.run)["devices"].get("phone", {}).get("updates")
    page.click("#consent")
    scene.trains()

    page.reload()
    shows(page, "#state", "Taking part.")
    scene.trains()

    connections = scene.proxy.connections
    scene.proxy.cut()
    until(lambda: scene.proxy.connections > connections)
    scene.trains()

    aggregator.terminate()
    aggregator.wait()
    assert scene.serve(bundle.path, report(scene.run)["rounds"] + 20, devices=2).wait(120) == 0
    result = report(scene.run)
    assert result["devices"].keys() == {"ann", "phone"} and digests(result) == {result["model_digest"]}
    shows(page, "#state", "The run is finished.")
    shows(page, "#digest", result["model_digest"])
    shows(page, "#prediction", r"Row \d+, labelled (\d): \1 \(\d+%\)")
    ann, phone = result["devices"]["ann"], result["devices"]["phone"]
    assert phone["accuracy"] > 0.8 and phone["accuracy"] == ann["accuracy"]  # they hold the same rows
    assert phone["loss"] == pytest.approx(ann["loss"], rel=1e-3)
    assert phone["peak_rss_bytes"] is None and 0 < phone["bytes_up"] < scene.proxy.bytes["up"]
    assert (page.inner_text("#memory") == "unknown") == (engine is firefox)


@pytest.mark.parametrize("engine", [chromium, firefox])
def test_a_browser_and_a_python_device_solve_and_train_a_head_on_an_int8_trunk(engine, scene, processes):
    table = blobs()
    bundle = edgemapo.export_model(frozen_model(), scene.folder / "frozen.bundle", data=table, sweep=[])
    assert bundle.manifest.head and any(tensor.int8 for tensor in bundle.manifest.frozen)
    # Both are scored on every class, and only the phone trains on the last.
    kept = {"ann": table.is_test | (table.y < 2), "phone": table.is_test | (table.y == 2)}
    for name, own in kept.items():
        np.savez(scene.folder / f"{name}.npz", x=table.x[own], y=table.y[own], is_test=table.is_test[own])
    processes.start(*kit_client(enrolled_kit(scene.fleet, "ann", scene.folder, scene.folder / "ann.npz")))
    aggregator = scene.serve(bundle.path, 6, 2, "--evaluate-every=1")
    page = scene.join(engine)
    page.set_input_files("#file", scene.folder / "phone.npz")
    shows(page, "#rows", "150 held out.")
    page.click("#consent")
    assert aggregator.wait(120) == 0
    result = report(scene.run)
    assert result["devices"].keys() == {"ann", "phone"} and digests(result) == {result["model_digest"]}
    in_python = edgemapo.simulate(bundle.path, table, scene.folder / "simulated", rounds=1)["history"][0]
    assert result["history"][0]["loss"] == pytest.approx(in_python["loss"], rel=0.02)  # the split does not matter
    assert result["history"][0]["accuracy"] > 0.8 and result["accuracy"] > 0.8
    ann, phone = result["devices"]["ann"], result["devices"]["phone"]
    assert phone["updates"] == 6 and phone["loss"] == pytest.approx(ann["loss"], rel=0.05)
    shows(page, "#digest", result["model_digest"])
    shows(page, "#prediction", r"Row \d+, labelled (\d): \1 \(\d+%\)")


def test_a_phone_declines_a_task_that_it_cannot_score(scene):
    table = edgemapo.Table(x := blobs().x, x[:, :3] > 0)
    scene.serve(edgemapo.export_model(tiny_model(), scene.folder / "labels.bundle", data=table, sweep=[]).path)
    shows(scene.join(), "#state", "cannot train a multi-label")


def test_a_phone_whose_storage_is_full_trains_from_memory(scene, bundle):
    table, data_file, warnings = blobs(), scene.folder / "rows.npz", []
    np.savez(data_file, x=table.x, y=table.y)
    scene.serve(bundle.path)
    page = scene.join()
    page.set_input_files("#file", data_file)
    page.click("#consent")
    scene.trains()
    page.on("console", lambda line: warnings.append(line.text))
    quota = {"origin": page.evaluate("location.origin"), "quotaSize": 1}
    page.context.new_cdp_session(page).send("Storage.overrideQuotaForOrigin", quota)
    # Playwright delivers console lines only during a call to the page.
    until(lambda: page.inner_text("#state") and any("Quota" in line for line in warnings), 90)
    scene.trains()


def test_motion_is_recorded_trained_on_and_erased(scene):
    scene.serve(MOTION)
    page = scene.join()
    page.select_option("#label", "FEL")

    def record(*spans):
        page.click("#record")
        shows(page, "#record", "Stop")
        for span in spans:
            page.evaluate(MOVE, span)
        page.click("#record")

    record()
    shows(page, "#error", "No motion arrived")
    record([0, 2], [3, 5])
    shows(page, "#error", "too short")
    record([0, 30], [40, 43])
    shows(page, "#rows", "^18 rows to train on, 3 held out.")
    given = page.evaluate("window.given")
    x, held_out = np.reshape(given["x"], (-1, 6, 128)), np.array(given["heldOut"], bool)
    assert set(given["y"]) == {2} and np.allclose(np.diff(x[:, 0]), 1 / 50, atol=1e-4)
    assert np.allclose(x[:, 1:].transpose(0, 2, 1), [0, 1, np.pi, np.pi / 2, -np.pi / 4])
    assert not np.intersect1d(np.rint(50 * x[held_out, 0]), np.rint(50 * x[~held_out, 0])).size

    page.click("#consent")
    scene.trains()
    page.click("#live")
    # The page listens only once the browser has granted the sensors, so the motion goes on until then.
    until(lambda: page.evaluate(MOVE, [0, 3]) or "Your motion: FEL" in page.inner_text("#prediction"), 60)
    page.screenshot(path=scene.folder / "training.png", full_page=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]

    page.once("dialog", lambda dialog: dialog.accept())
    page.click("#erase")
    shows(page, "#rows", "No data yet.")
    page.reload()
    shows(page, "#state", "has not agreed")
    page.click("#consent")
    shows(page, "#state", "no rows")


def test_windows_that_overlap_or_were_trained_on_are_not_held_out(scene, bundle):
    scene.serve(bundle.path)
    page, path = scene.join(), scene.folder / "rows.npz"
    recordings = np.random.default_rng(0).normal(size=(40, 30)).astype(np.float32)
    trained = set()
    for kept in (recordings[:30], recordings[1:, 1:]):  # the second is trimmed, and cut at other places
        x = np.lib.stride_tricks.sliding_window_view(kept, 12, axis=1)[:, ::2].reshape(-1, 12)
        y = np.arange(len(x)) % 3
        np.savez(path, x=x, y=y)
        page.evaluate("window.given = null")
        page.set_input_files("#file", path)
        held_out = np.array(until(lambda: page.evaluate("window.given"))["heldOut"], bool)
        if not trained:
            assert np.flatnonzero(held_out).tolist() == Table(x, y).split()[1].tolist()
        trained |= set(x[~held_out].ravel())
        assert held_out.any() and not trained & set(x[held_out].ravel())


def test_files_are_read_as_python_reads_them_or_refused(scene, bundle):
    scene.serve(bundle.path)
    page, table, path = scene.join(), blobs(50), scene.folder / "rows.npz"
    pixels = np.random.default_rng(0).integers(256, size=(50, 12), dtype=np.uint8)
    for x, y, expected in [
        (np.asfortranarray(table.x.astype(">f8")), table.y.astype(str), table.x),
        (table.x.astype(np.float16), table.y.astype("S2"), table.x.astype(np.float16)),
        (pixels, table.y.astype(np.float32), pixels),  # the sample was not uint8
    ]:
        np.savez_compressed(path, x=x, y=y)
        page.evaluate("window.given = null")
        page.set_input_files("#file", path)
        given = until(lambda: page.evaluate("window.given"))
        assert np.allclose(given["x"], expected.ravel()) and given["y"] == table.y.tolist()
        assert given["heldOut"] == is_held_out(np.arange(50)).tolist()
    np.savez(path, x=pixels, y=table.y, device=["phone", "ann"] * 25, is_test=np.arange(50) < 10)
    page.set_input_files("#file", path)
    shows(page, "#rows", "^20 rows to train on, 5 held out.")
    for x, y, message in [
        (table.x[:, :5], table.y, "x has shape (50, 5), and the model takes (50, 12)"),
        (table.x * np.nan, table.y, "Row 0 of x holds NaN"),
        (table.x, ["<img src=x>"] * 50, "y holds the label <img src=x>"),
        (table.x, table.y.astype(object), "Cannot read y.npy"),
        (np.zeros((2_200_000, 12), np.float32), table.y, "at most 100 MB"),
    ]:
        np.savez_compressed(path, x=x, y=y)
        page.set_input_files("#file", path)
        shows(page, "#error", re.escape(message))
    page.set_input_files("#file", {"name": "log.csv", "mimeType": "text/csv", "buffer": b"a,label\n1,2\n"})
    shows(page, "#error", "not an .npz file")
    page.reload()
    assert np.allclose(until(lambda: page.evaluate("window.given"))["x"], pixels[::2].ravel())


def test_a_second_visit_is_cached_and_a_used_code_and_a_revoked_phone_are_refused(scene):
    scene.serve(MOTION)
    page = scene.join()
    first = scene.proxy.bytes["down"]
    assert 3e6 < first < 5e6 + MOTION.stat().st_size
    page.goto("about:blank")
    page.goto(scene.url)
    shows(page, "#model", "motion|Sequential")
    assert scene.proxy.bytes["down"] - first < 20_000

    page.click("#join")
    shows(page, "#error", "has been used")
    scene.fleet.revoke("phone")
    shows(page, "#state", "The fleet refused this phone")
