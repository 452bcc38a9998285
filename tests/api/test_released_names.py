"""Every dotted name in the docs of 0.1.0 still takes its arguments, where it was or where CHANGELOG.md says."""

import inspect
import pkgutil

import pytest

import edgemapo
from support.paths import ROOT

# Arguments before the star can also be given by position. An equals sign marks an optional one.
KEPT = {
    "aggregator.experiment.experiment": "plan out * fleet",
    "aggregator.fleet.Fleet": "folder",
    "aggregator.fleet.Fleet.credentials": "self names",
    "aggregator.fleet.Fleet.enrol": "self credentials",
    "aggregator.fleet.Fleet.plug": "self name kind topic",
    "aggregator.fleet.Fleet.revoke": "self name",
    "aggregator.fleet.Fleet.unplug": "self name",
    "aggregator.fleet.init": "folder hosts * port= external= ca= prefix=",
    "aggregator.fleet_status.logs": "folder name",
    "aggregator.fleet_status.status": "folder",
    "aggregator.phones.invitations.invite": "fleet name * host= expires_s= payload=",
    "aggregator.phones.site.configure": "fleet * port= hosts= certificate= key= fleet_authority=",
    "aggregator.report.compare": "runs * target=",
    "aggregator.report.report": "run",
    "aggregator.reporting.dashboard.Dashboard": "port= host=",
    "aggregator.reporting.pages.write_html": "runs path * target=",
    "aggregator.reporting.spreadsheet.write_csv": "runs path",
    "aggregator.serve.serve": "bundle out * fleet= broker= port= ca= test_data= every= until= dashboard= rounds=",
    "aggregator.timetable.pause": "run",
    "aggregator.timetable.resume": "run",
    "edge_client.client.client": "* kit= broker= name= data= state= once= ca= wait_s= engine= threads= meter=",
    "edge_client.data.Table": "x y is_test= device=",
    "edge_client.data.model_input": "x rows",
    "edge_client.doctor.doctor": "kit= * data=",
    "edge_client.engine.load_graph": "bundle name threads= engine=",
    "edge_client.engine.open_graph": "content engine threads=",
    "edge_client.predict.current_model": "state * engine= threads=",
    "edge_client.profile.profile": "bundle * model= memory_budget_mib=",
    "export.exporter.export": "model out * data= loss= k= sweep= batch_rows= engines= seed= weight_bits= label=",
}
SIMULATING = "label= devices= split= shards= concentration= baselines= threads= test_data= seed= rounds="
SIMULATING += " alter_data= alter_update= duration_s="
MOVED = {
    "cli.demo.demo": "out * dashboard= rounds=",
    "cli.finish.finish": "run out * model= round= pte_rows=",
    "cli.finish.trained_model": "run round=",
    "cli.flash.flash": "target * fleet name= device_list= out= python= machine= ssh_config= options= dry_run= data=",
    "cli.flash_termux.flash_termux": "* fleet name data= options= out=",
    "cli.profile.profile_fleet": "bundle * fleet= broker= min_devices=",
    "cli.simulate.simulate": f"bundle data out * {SIMULATING}",
    "cli.simulate_repeats.repeat": f"bundle data out repeats * {SIMULATING}",
}


def assert_takes(function, arguments):
    signature = inspect.signature(function)
    positional, _, keywords = (part.split() for part in arguments.partition("*"))
    assert list(signature.parameters)[: len(positional)] == [name.rstrip("=") for name in positional]
    signature.bind(*positional, **{name.rstrip("="): None for name in keywords})
    signature.bind(
        *(name for name in positional if "=" not in name), **{name: None for name in keywords if "=" not in name}
    )


@pytest.mark.parametrize("name", KEPT)
def test_a_name_is_where_it_was(name):
    assert_takes(pkgutil.resolve_name(f"edgemapo.{name}"), KEPT[name])


def test_user_error_is_where_it_was():
    assert pkgutil.resolve_name("edgemapo.core.errors.UserError") is edgemapo.UserError


@pytest.mark.parametrize("old", MOVED)
def test_a_function_of_cli_is_where_the_changelog_says(old):
    module, _, name = old.rpartition(".")
    assert f"| `edgemapo.{old}` | `edgemapo.{name}` |" in (ROOT / "CHANGELOG.md").read_text()
    assert_takes(getattr(edgemapo, name), MOVED[old])
    with pytest.raises(ModuleNotFoundError):
        __import__(f"edgemapo.{module}")
