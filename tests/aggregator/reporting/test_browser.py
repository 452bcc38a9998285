"""The report and the dashboard in Chromium. Screenshots are left in each test's folder."""

import re

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from edgemapo.aggregator.reporting.dashboard import Dashboard, showing
from edgemapo.aggregator.reporting.pages import write_html
from edgemapo.aggregator.rounds.course import Aggregator
from edgemapo.aggregator.store.database import write_run
from edgemapo.core.notices import notice
from edgemapo.core.protocol import messages
from support.processes import program, until
from support.runs import HOSTILE, fill, synthetic_run

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)
TAG = "<img src=x onerror=alert(1)>"


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        page, troubles = playwright.chromium.launch(executable_path=program("chromium")).new_page(), []
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and troubles.append(line.text))
        page.on("request", lambda r: r.url.startswith(("file:", "http://127.0.0.1:")) or troubles.append(r.url))
        yield page
        assert not troubles


def fits(page, folder):
    for width in (1280, 375):
        page.set_viewport_size({"width": width, "height": 800})
        page.screenshot(path=folder / f"{width}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("document.querySelector('figure svg').getBoundingClientRect().width") > 300
    assert not page.locator("img").count()


def test_runs_side_by_side_with_hostile_text(page, tmp_path, bundle):
    runs = [synthetic_run(tmp_path / "a", bundle, text=HOSTILE), synthetic_run(tmp_path / TAG, bundle, rounds=9)]
    write_html(runs, tmp_path / "page.html", target=0.5)
    page.goto((tmp_path / "page.html").as_uri())
    assert page.locator("tr", has_text="Rounds to 50.0%").locator("td").all_inner_texts() == ["4", "8"]
    for place in ("h1", "li", "#devices-1", "#events-1"):
        expect(page.locator(place).first).to_contain_text(TAG)
    assert not page.locator("script").count()
    fits(page, tmp_path)


def test_a_thousand_devices_and_ten_thousand_rounds(page, tmp_path, bundle):
    with write_run(tmp_path / "run", bundle, {"rounds": 10_000}) as store:
        aggregator = Aggregator(store, lambda name, payload: None)
        fill(store, devices=1000, rounds=10_000, per_round=10, every=200)

        def say(index, state, obstacle=None):
            status = messages.Status(1, store.facts.run_id, state, 0, obstacle=obstacle)
            aggregator.switchboard.receive(f"pi-{index:04}", messages.encode(status), 0)

        for index in range(3, 1000):
            say(index, "ready")
        say(0, "declined")
        aggregator.switchboard.members["pi-0000"].reason = HOSTILE  # a reason can name a column of the bundle
        with showing(aggregator, Dashboard(0), ["pi-0001", "pi-0002"]) as url:
            page.goto(url)
            expect(page.locator("#live")).to_contain_text("998 of 1,000 devices online")
            expect(page.locator("#idle tr", has_text="pi-0000")).to_contain_text(TAG)
            expect(page.locator("#devices-1 tbody tr")).to_have_count(1000)
            assert len(page.content()) < 1_500_000
            fits(page, tmp_path)
            page.get_by_text("997 devices").click()
            say(1, "declined", notice("too hot", celsius=83, resume_celsius=75))
            expect(page.locator("#idle tr", has_text="pi-0001")).to_contain_text("Too hot")
            expect(page.locator("#idle details")).to_have_attribute("open", "")
        expect(page.locator("#gone")).to_be_visible()


def test_the_demo_can_be_watched_and_its_aggregator_stays_small(page, tmp_path, processes):
    demo = processes.start("demo", "--out", tmp_path / "run", "--rounds=1000000", "--dashboard-port=0")
    page.goto(until(lambda: re.search(r"Dashboard: (\S+)", demo.log.read_text()))[1])
    expect(page.locator("#live")).to_contain_text("10 of 10 devices online")
    expect(page.locator("#figures")).to_contain_text("Accuracy against rounds")
    fits(page, tmp_path)
    assert "edgemapo_devices_online 10" in page.request.get(f"{page.url}metrics").text()
    aggregator = psutil.Process(demo.pid)
    assert aggregator.memory_info().rss < 160 * 2**20
    assert not any("matplotlib" in mapped.path for mapped in aggregator.memory_maps())
