import pytest

from edgemapo.aggregator.report import report
from edgemapo.aggregator.rounds.roster import Member
from edgemapo.aggregator.store.database import write_run
from edgemapo.aggregator.store.tables.devices import Account
from edgemapo.core.bundle import Bundle
from edgemapo.core.errors import UserError
from edgemapo.core.mqtt.address import Address
from edgemapo.core.protocol.messages import Usage
from edgemapo.simulation.simulator import simulate
from edgemapo.simulation.smartwatch import BUNDLE


def test_a_run_can_be_extended_but_not_replaced(bundle, data_file, tmp_path):
    simulate(bundle.path, data_file, tmp_path, rounds=3, steps=2)
    result = simulate(bundle.path, data_file, tmp_path, rounds=5)
    assert result["rounds"] == 5 and result["settings"]["steps"] == 2
    with pytest.raises(UserError, match="began with seed 0"):
        simulate(bundle.path, data_file, tmp_path, seed=1)
    with pytest.raises(UserError, match="another bundle"), write_run(tmp_path, Bundle(BUNDLE), {}):
        pass
    assert report(tmp_path) == result


def test_a_folder_with_other_files_is_left_alone(bundle, data_file, tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(UserError, match="holds other files"):
        simulate(bundle.path, data_file, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"preset": "papr"}, "Did you mean paper"),
        ({"round": 3}, "Did you mean rounds"),
        ({"steps": 0}, "steps is 0"),
    ],
)
def test_bad_settings_write_nothing(settings, complaint, bundle, data_file, tmp_path):
    with pytest.raises(UserError, match=complaint):
        simulate(bundle.path, data_file, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_plain_mqtt_stays_on_this_machine():
    with pytest.raises(UserError, match="Use mqtts://"):
        Address.from_url("mqtt://broker.invalid")


def test_devices_that_share_a_name_are_not_charged_twice_after_a_restart(bundle, tmp_path):
    for turns in ([(1, 100), (2, 30)], [(1, 150), (2, 40)]):
        with write_run(tmp_path, bundle, {}) as store:
            member = Member("ann", None, store.devices.accounts().get("ann", Account()))
            for boot, total in turns:
                member.rebooted(boot)
                member.account.charge(Usage(total, 2 * total))
            store.devices.save_account(member.name, member.account)
            store.commit()
    assert (member.account.bytes_up, member.account.bytes_down) == (190, 380)
