from dataclasses import replace

import pytest

from edgemapo.aggregator.serve import serve
from edgemapo.core.errors import DeclinedError
from edgemapo.core.protocol.messages import Score
from edgemapo.edge_client.meters.memory import available_bytes
from edgemapo.edge_client.meters.sensors import Condition
from edgemapo.edge_client.service.kit import Options
from edgemapo.edge_client.service.limits import Comfort, check_memory
from support.conversation import Conversation, digests
from support.task import blobs


def test_a_device_over_its_budget_declines_before_it_fetches(mosquitto, bundle, data_file, processes, tmp_path):
    processes.client(mosquitto.url, "ann", data_file, "--memory-budget-mib=40")
    processes.client(mosquitto.url, "bo", data_file, "--memory-budget-mib=100")
    reasons = set()

    def listen(aggregator):
        reasons.update(member.reason for member in aggregator.switchboard.members.values())

    result = serve(bundle.path, tmp_path / "run", broker=mosquitto.url, rounds=2, on_tick=listen)
    assert any("over the budget of 40" in reason for reason in reasons)
    assert [device["updates"] for device in result["devices"].values()] == [0, 2]
    assert not list(tmp_path.glob("state-ann/*bundle*"))


def test_more_than_the_machine_has_is_declined_with_no_budget():
    with pytest.raises(DeclinedError, match="are free"):
        check_memory(1 << 50, 0)


def test_a_control_group_counts(tmp_path):
    for name, text in {
        "proc/meminfo": "MemTotal: 900 kB\nMemAvailable: 800 kB\n",
        "proc/self/cgroup": "0::/system.slice/edgemapo.service\n",
        "sys/fs/cgroup/system.slice/edgemapo.service/memory.max": "max\n",
        "sys/fs/cgroup/system.slice/memory.max": "500000\n",
        "sys/fs/cgroup/system.slice/memory.stat": "anon 100000\nfile 300000\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_bytes(tmp_path) == 400_000


def test_heat_needs_clear_cooling_and_a_low_battery_a_charge():
    comfort = Comfort(Options())
    comfort.check(Condition(79, None, 20))
    for condition, reason in [((80, None, None), "hot"), ((76, None, None), "hot"), ((74, None, 19), "19%")]:
        with pytest.raises(DeclinedError, match=reason):
            comfort.check(Condition(*condition))
    comfort.check(Condition(None, None, None))


def test_a_hot_fleet_says_so_and_goes_on_when_it_has_cooled(bundle, tmp_path):
    class Thermometer:
        def condition(self):
            return Condition(90 if talk.now < 30 else 50, 0x8, None)

    with Conversation(tmp_path, bundle) as talk:
        talk.run(to_round=2)
        talk.meter.sensors = Thermometer()
        while talk.now < 29:
            talk.step()
        assert talk.aggregator.history.round == 2
        assert "Too hot: 90" in talk.aggregator.switchboard.members["ann"].reason
        result = talk.run()
    assert result["rounds"] == 6 and digests(result) == {result["model_digest"]}


def test_a_device_with_very_many_held_out_rows_scores_an_even_sample(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr("edgemapo.edge_client.device._MOST_SCORED_ROWS", 40)
    with Conversation(tmp_path, bundle, names=["ann"], table=replace(blobs(), device=None), rounds=1) as talk:
        talk.run()
    assert [score.rows for score in talk.sent("ann", Score)] == [38]  # every fourth of 150
