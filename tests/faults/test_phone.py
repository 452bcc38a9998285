"""The phone page, in a real browser, under a run that goes back to an older copy of itself."""

import shutil

import pytest

from edgemapo.aggregator.brokers.embedded import free_port
from edgemapo.aggregator.fleet import init
from edgemapo.aggregator.phones.invitations import invite
from edgemapo.aggregator.phones.site import configure
from edgemapo.aggregator.report import report
from support.brokers import listening
from support.browsers import HOST, chromium
from support.processes import Trial, program, until


@pytest.mark.slow
def test_a_phone_follows_a_restored_run(bundle, data_file, processes, tmp_path):
    program("mosquitto")
    fleet = init(tmp_path / "fleet", ["127.0.0.1"], port=free_port())
    site = configure(fleet, port=free_port(), hosts=[HOST])
    (authority := tmp_path / "authority.crt").write_bytes(site.authority)
    trial = Trial(processes, fleet, bundle, data_file, ["phone"])
    trial.serve()
    until(lambda: listening(site.port))
    with chromium(tmp_path / "home", authority) as page:
        page.goto(f"https://{HOST}:{site.port}/#{invite(fleet, 'phone', host=HOST).token}")
        page.click("#join")
        until(lambda: "Sequential" in page.inner_text("#model"), 60)
        page.set_input_files("#file", data_file)
        page.click("#consent")
        trial.advance().stop()
        copy, rounds = shutil.copytree(trial.out, tmp_path / "copy"), len(trial.look())
        assert trial.serve(rounds + 10).wait(90) == 0
        trial.out = copy
        assert trial.serve(rounds + 2).wait(60) == 0
        result = report(copy)
        assert result["devices"]["phone"]["model_digest"] == result["model_digest"] and "late" not in result["events"]
