"""What a device, or a kit's folder, keeps when it is flashed again."""

import json
import shutil

import pytest

from edgemapo.core.errors import UserError
from edgemapo.flashing.flash import flash
from edgemapo.flashing.on_device.handover import Places, hand_over


def texts(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def places(tmp_path):
    folders = {name: tmp_path / name for name in ("settings", "data", "state")}
    for folder in folders.values():
        folder.mkdir()
    return Places(**folders, default_data=tmp_path / "data/data.npz", set_aside=tmp_path / "aside")


@pytest.fixture
def install(tmp_path, places):
    def install(name, files=None, **options):
        shutil.rmtree(kit := tmp_path / "kit", ignore_errors=True)
        data = {f"data/{file}": text for file, text in (files or {}).items()}
        if files:
            options["data"] = f"data/{next(iter(files)).partition('/')[0]}"
        credential = {"credential.json": json.dumps({"name": name})}
        write(kit, data | credential | {"client.json": json.dumps(options)})
        options = hand_over(kit, list(data), places)
        write(places.settings, credential | {"client.json": json.dumps(options)})
        return options

    return install


def test_an_upgrade_keeps_data_state_and_options(install, places):
    options = install("alice", {"logs/1.csv": "hers"}, threads=2)
    write(places.state, {"client.log": "hers"})
    assert install("alice") == options == {"data": str(places.data / "logs"), "threads": 2}
    assert texts(places.data) == {"logs/1.csv": "hers"} and texts(places.state) == {"client.log": "hers"}


def test_another_name_loses_the_data_and_state_and_keeps_the_users_files(install, places):
    install("alice", {"alice/monday/1.csv": "hers"}, threads=2)
    write(places.state, {"client.log": "hers", "cache/rows": "hers"})
    write(places.data, {"notes.txt": "mine"})
    assert install("bob") == {"data": str(places.default_data), "threads": 2}
    assert [path.name for path in places.data.iterdir()] == ["notes.txt"]
    assert not list(places.state.iterdir()) and not places.set_aside.exists()


@pytest.mark.parametrize("name", ["alice", "bob"])
def test_new_data_never_destroys_what_a_logger_wrote(install, places, name):
    install("alice", {"logs/1.csv": "shipped", "logs/2.csv": "shipped"})
    write(places.data, {"logs/2.csv": "shipped and appended", "logs/3.csv": "logged"})
    install(name, {"logs/2.csv": "new"})
    assert texts(places.data) == {"logs/2.csv": "new"}
    assert sorted(texts(places.set_aside).values()) == ["logged", "shipped and appended"]
    assert places.set_aside.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("file", ["data.npz", "alice.csv"])
def test_data_of_unknown_origin_is_set_aside_so_that_the_new_name_cannot_train_on_it(install, places, file):
    install("alice", data=str(places.data / file))  # as 0.1.0 left a device, with no record of what it shipped
    write(places.data, {file: "hers"})
    install("bob")
    assert not texts(places.data) and list(texts(places.set_aside).values()) == ["hers"]


@pytest.mark.parametrize("folder", ["home", "state"])
def test_data_at_a_path_of_the_users_is_left_there_and_no_longer_read(install, places, tmp_path, folder):
    write(tmp_path / folder, {"rows.csv": "hers"})
    install("alice", data=str(tmp_path / folder / "rows.csv"))
    assert install("bob")["data"] == str(places.default_data)
    assert texts(tmp_path / folder) == {"rows.csv": "hers"}


@pytest.fixture
def alices_kit(tmp_path, fleet):
    write(tmp_path, {"alice/1.csv": "a,label\n1,2\n", "bob.csv": "a,label\n3,4\n"})
    flash(tmp_path / "kit", fleet=fleet, name="alice", data=tmp_path / "alice")
    return tmp_path / "kit"


@pytest.mark.slow
def test_a_folder_loses_the_earlier_kits_data_and_keeps_the_users_files(tmp_path, fleet, alices_kit):
    write(alices_kit, {"notes.txt": "mine", "wheels/mine.whl": "mine"})
    flash(alices_kit, fleet=fleet, name="bob", data=tmp_path / "bob.csv")
    assert [path.name for path in (alices_kit / "data").iterdir()] == ["bob.csv"]
    assert (alices_kit / "notes.txt").exists() and (alices_kit / "wheels/mine.whl").exists()


@pytest.mark.slow
@pytest.mark.parametrize("file", ["data/alice/1.csv", "data/alice/2.csv", "data.npz", "state/client.log"])
def test_a_folder_to_which_data_was_added_is_not_given_to_another_name(fleet, alices_kit, file):
    write(alices_kit, {file: "hers"})
    with pytest.raises(UserError, match="added or changed"):
        flash(alices_kit, fleet=fleet, name="bob")
    assert (alices_kit / file).read_text() == "hers" and (alices_kit / "data/alice/1.csv").exists()


@pytest.mark.slow
def test_originals_behind_a_link_in_the_folder_are_not_deleted(tmp_path, fleet, alices_kit):
    shutil.rmtree(alices_kit / "data/alice")
    (alices_kit / "data/alice").symlink_to(tmp_path / "alice")
    flash(alices_kit, fleet=fleet, name="alice")
    assert (tmp_path / "alice/1.csv").exists()


@pytest.mark.slow
def test_a_fleet_that_an_earlier_version_shipped_is_removed(fleet, alices_kit):
    write(alices_kit, leaked := {"data/work/fleet/fleet.json": "secret", "data/work/fleet/passwords": "secret"})
    manifest = json.loads((alices_kit / "kit.json").read_text())
    manifest["sha256"] |= dict.fromkeys(leaked, "taken before the device was enrolled")
    write(alices_kit, {"kit.json": json.dumps(manifest)})
    flash(alices_kit, fleet=fleet, name="alice")
    assert not (alices_kit / "data").exists()
