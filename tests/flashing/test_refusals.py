import pytest

from edgemapo.core.errors import UserError
from edgemapo.flashing.device import DeviceSetup, client_options
from edgemapo.flashing.device_list import read_list
from edgemapo.flashing.flash import flash
from support.processes import refusal

WIFI = {"wifi": "home", "wifi_password": "long enough", "wifi_country": "GB"}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("system", "files", "settings", "message"),
    [
        ("bookworm", {"kernel7l.img": ""}, {}, "32-bit"),
        ("ubuntu", {"config.txt": "[all]\n"}, {}, "32-bit"),
        ("bookworm", {"issue.txt": "Raspberry Pi reference 2023-05-03"}, {}, "older than Bookworm"),
        ("bookworm", {"issue.txt": "Raspberry Pi reference 2025-10-01"}, {}, "--python"),
        ("bookworm", {"cmdline.txt": "systemd.run=/boot/mine.sh"}, {}, "another script"),
        ("trixie", {"user-data": "#!/bin/sh\n"}, {}, "#cloud-config"),
        ("trixie", {"user-data": "#cloud-config\na: ["}, {}, "not a YAML"),
        ("trixie", {}, {"name": "$(reboot)"}, "cannot name a device"),
        ("trixie", {}, {"name": "Zoë's pi"}, "cannot name a device"),
        ("trixie", {}, {"hostname": "a b"}, "host name"),
        ("trixie", {}, {"python": "3.9"}, "no kit for Python 3.9"),
        ("trixie", {}, {"data": "/no/such.npz"}, "no data at"),
        ("trixie", {}, {"data_path": "here.npz"}, "slash"),
        ("trixie", {}, {"options": {"thread": "2"}}, "Did you mean threads"),
        ("trixie", {}, {"options": {"threads": "two"}}, "expected int"),
        ("trixie", {}, {"ssh_key": __file__}, "not a public SSH key"),
        ("trixie", {}, WIFI | {"wifi": "a\nb"}, "cannot name a Wi-Fi"),
        ("trixie", {}, WIFI | {"wifi_password": "short"}, "8 to 63"),
        ("trixie", {}, WIFI | {"wifi_password": None}, "EDGEMAPO_WIFI_PASSWORD"),
        ("trixie", {}, WIFI | {"wifi_country": None}, "country"),
    ],
)
def test_a_refusal_changes_neither_card_nor_fleet(tmp_path, fleet, card, system, files, settings, message):
    target, before = card(system, files), contents(tmp_path)
    with pytest.raises(UserError, match=message):
        flash(target, fleet=fleet, **{"name": "pi"} | settings)
    assert contents(tmp_path) == before


def test_a_folder_of_other_things_and_an_unmounted_card_are_refused(tmp_path, fleet):
    before = contents(tmp_path)
    for target in (tmp_path, tmp_path / "bootfs"):
        assert "not a Raspberry Pi's boot partition" in refusal("flash", target, "--fleet", fleet, "--name", "pi")
    assert contents(tmp_path) == before


def test_a_password_in_a_url_is_not_repeated(fleet):
    with pytest.raises(UserError, match="ssh://user@host") as error:
        flash("ssh://pi:hunter2@127.0.0.1", fleet=fleet, name="pi")
    assert "hunter2" not in str(error.value)


def test_the_wifi_key_is_that_of_ieee_802_11i():
    wifi = DeviceSetup("pi", wifi="IEEE", wifi_password="password", wifi_country="gb").system_settings()["wifi"]
    assert wifi["key"] == "f42c6fc52df0ebef9ebb4b90b38a5f902e83fe1b135a70e23aed762e9710a12e"


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("max_temperature_c", "72,5", 72.5),
        ("max_temperature_c", "7.25E+01", 72.5),
        ("shunt_ohms", "0,100", 0.1),
        ("shunt_ohms", ".1", 0.1),
        ("threads", "2,00", 2),
        ("threads", "02", 2),
        ("memory_budget_mib", "1,024", 1024),
        ("memory_budget_mib", "2 000", 2000),
        ("min_battery_percent", "30 %", 30),
        ("engine", "ONNX", "onnx"),
    ],
)
def test_options_are_read_as_people_write_them(key, text, value):
    (read,) = client_options({key: text}).values()
    assert read == value and type(read) is type(value)


@pytest.mark.parametrize(
    ("key", "text"), [("threads", "2,5"), ("threads", "true"), ("memory_budget_mib", "2.000"), ("shunt_ohms", "1,500")]
)
def test_a_doubtful_number_is_refused(key, text):
    with pytest.raises(UserError, match=f"{key} cannot be"):
        client_options({key: text})


def test_options_take_their_fields_types():
    assert client_options({"threads": "2"}) == client_options({"threads": 2}) == {"threads": 2}


@pytest.mark.parametrize(
    "text",
    [
        'name,data_path,wifi\na,/d.npz,"Café; 1,2"\nb,,\n',
        '\ufeffOur Pis\r\n\r\nName; Data Path ;Wi-Fi;\r\n a ;/d.npz;"Café; 1,2";\r\n;;;\r\nb\r\n',
        'name, data_path, wifi\na, /d.npz, "Café; 1,2"\nb, ,\n',
        'name,data_path,wifi\na, /d.npz, "Café; 1,2"\nb\n',
        "name | wifi       | data_path\na    | Café; 1,2  | /d.npz\nb    |            |\n",
        "NAME\tDATA-PATH\tWIFI\tNotes\na\t/d.npz\tCafé; 1,2\tby the door\nb",
        'name,data_path,wifi\na,/d.npz,"Café; 1,2"\nb,,\n,,\nTotal,2,,9\n,,\n',
        'notes,name,data_path,wifi\n,a,/d.npz,"Café; 1,2"\ntotal loss of the last card,b\nGrand total:,2',
    ],
)
def test_lists_are_read_as_spreadsheets_save_them(tmp_path, text):
    (path := tmp_path / "list.csv").write_bytes(text.encode())
    assert read_list(path) == [{"name": "a", "data_path": "/d.npz", "wifi": "Café; 1,2"}, {"name": "b"}]


@pytest.mark.parametrize("text", ["name\ntotal\ntotal-2", "notes,name\n,total\ntotal loss of its card,total-2"])
def test_only_a_closing_total_is_left_out(tmp_path, text):
    (path := tmp_path / "list.csv").write_text(text)
    assert read_list(path) == [{"name": "total"}, {"name": "total-2"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name\na\nA", "row 3.*repeated"),
        ("name,hostnme\na,b", "Did you mean hostname"),
        ("name,wifi\na,b,c", "row 2.*no heading"),
        ("name,wifi,wifi_password\na,home, secret12", "row 2.*space"),
        ("a,b", "no name column"),
        ("name\n", "no device"),
    ],
)
def test_a_bad_list_names_its_fault(tmp_path, text, message):
    (path := tmp_path / "list.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_list(path)
