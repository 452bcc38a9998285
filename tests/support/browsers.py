"""Real browsers that trust a fleet's authority, and find HOST on loopback.

HOST is not localhost, which browsers count as secure whatever its certificate.
"""

import json
import os
import subprocess
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from edgemapo.aggregator.brokers.embedded import free_port
from support.brokers import listening
from support.processes import Processes, program, until

HOST = "fleet.test"


def _trust(database, authority):
    database.mkdir(parents=True)
    certutil = [program("certutil"), "-d", f"sql:{database}"]
    subprocess.run([*certutil, "-N", "--empty-password"], check=True)
    subprocess.run([*certutil, "-A", "-n", "fleet", "-t", "C,,", "-i", authority], check=True)


@contextmanager
def chromium(home, authority):
    """A page with a phone's profile."""
    _trust(home / ".pki/nssdb", authority)
    with sync_playwright() as playwright:
        context = playwright.chromium.launch_persistent_context(
            home / "profile",
            executable_path=program("chromium"),
            env=os.environ | {"HOME": str(home)},
            args=[f"--host-resolver-rules=MAP {HOST} 127.0.0.1, MAP * ~NOTFOUND", "--no-proxy-server"],
            **{key: value for key, value in playwright.devices["Pixel 7"].items() if "browser" not in key},
        )
        page, troubles = context.new_page(), []
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and troubles.append(line.text))
        try:
            yield page
        finally:
            print(page.inner_text("body"))
            context.close()
        assert not troubles


class FirefoxPage:
    """A few of Playwright's calls. Playwright itself cannot drive Debian's Firefox."""

    def __init__(self, driver):
        self._driver, self.goto, self.reload = driver, driver.navigate, driver.refresh

    def _find(self, selector):
        return self._driver.find_element("css selector", selector)

    def evaluate(self, expression):
        return self._driver.execute_script(f"return {expression}")

    def inner_text(self, selector):
        return self.evaluate(f"document.querySelector({json.dumps(selector)})?.innerText") or ""

    def click(self, selector):
        until(self._find(selector).is_displayed)
        self._find(selector).click()

    def set_input_files(self, selector, path):
        self._find(selector).send_keys(str(path))


@contextmanager
def firefox(home, authority):
    from marionette_driver.marionette import Marionette  # it installs only on Linux

    _trust(profile := home / "profile", authority)
    port = free_port()
    settings = {"marionette.port": port, "network.dns.forceResolve": "127.0.0.1", "network.proxy.type": 0}
    (profile / "user.js").write_text("".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in settings.items()))
    with Processes(home) as processes:
        command = [program("firefox-esr"), "--headless", "--marionette", "--profile", profile]
        processes.spawn(command, env=os.environ | {"HOME": str(home)})
        until(lambda: listening(port), 90)
        driver = Marionette("127.0.0.1", port=port)
        driver.start_session()
        driver.timeout.implicit = 30
        page = FirefoxPage(driver)
        try:
            yield page
        finally:
            print(page.inner_text("body"))
            driver.delete_session()
