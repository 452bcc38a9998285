"""A kit's data: the files that the client's own reader would read, cut down to the device's rows."""

import logging
import os
import shutil
import tempfile
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...core.errors import UserError
from ...core.files import PathLike
from ...core.rows import Rows
from ...edge_client.data.csv.layout import Dialect, find_layout, first_layout, key
from ...edge_client.data.csv.texts import find_text_layout, first_text_layout, holds_texts
from ...edge_client.data.folders import contents, describe_skipped
from ...edge_client.data.source import read_table
from ...edge_client.data.table import Array, Table
from . import own_rows
from .foreign import FileFilter, check_named_for, kind_of_table, sign_of_project

log = logging.getLogger(__name__)

_FEWEST_SHARED_COLUMNS = 2  # a feature and a label


@dataclass(frozen=True)
class DeviceData:
    """`place` is the file or folder that the client is to read. `files` gives the content of each name from there on.

    With `is_cut`, the data named the owner of each row, and `files` hold only this device's.
    """

    place: str
    files: Mapping[str, Path]
    is_cut: bool = False
    has_texts: bool = False


def select_data(
    data: PathLike, *, name: str, others: Collection[str], scratch: Path, form: Rows | None = None
) -> DeviceData:
    """What `name` gets of `data`. `others` are the other devices' names. Cut-down copies are made in `scratch`.

    `form` is the bundle's rows, if it is known which model the device will train.
    """
    source = Path(os.path.abspath(data))
    if not source.exists():
        raise UserError(f"There is no data at {source}. For data that will be on the device, use --data-path.")
    kind, found, skipped = contents(source)
    files = _screened(source, list(map(Path, found)), are_tables=kind == "csv")
    if source.is_dir() and kind != "npy":
        _check_not_a_project(source, files, name, left_out=sorted(set(map(Path, found)).difference(files)))
    scratch = Path(tempfile.mkdtemp(dir=scratch))
    if kind == "npz":
        return _npz(source, read_table(source, form), name, scratch)
    if kind == "npy":
        return _npy(source, read_table(source, form), files, name, scratch)
    if kind == "csv":
        screen = FileFilter(source)
        if skipped := [each for each in skipped if not screen.objection(Path(each.path))]:
            log.warning("Left out %d file(s). %s", len(skipped), describe_skipped(skipped))
        has_texts = bool(form.text) if form else holds_texts(list(map(str, files)))
        return replace(_csv(source, _layouts(files, has_texts), name, others, scratch), has_texts=has_texts)
    read_table(source)
    # A file's own folder is its class, which may well be called kitchen.
    check_named_for(name, others, source, sorted({file.relative_to(source).parent.parent for file in files}))
    return DeviceData(source.name, {_name_in_kit(file, source): file for file in files})


def _screened(source: Path, found: list[Path], *, are_tables: bool) -> list[Path]:
    """What is plainly not data is left out. It is an error if that leaves nothing, or if a link leads to it."""
    screen, objections = FileFilter(source), {}
    for file in found:
        objection = screen.objection(file)
        is_linked = source.is_dir() and file.resolve() != source.resolve() / file.relative_to(source)
        if objection and is_linked:
            raise UserError(f"{file} {objection}. Remove the link, or if it is this device's data, copy it there.")
        if not objection and are_tables and (kind := kind_of_table(file)):
            objection = f"is {kind}"
        if objection:
            objections[file] = objection
    if len(objections) == len(found):
        raise UserError(
            f"{found[0]} {objections[found[0]]}, so it does not go into a kit. Give --data the device's own file."
        )
    return [file for file in found if file not in objections]


def _check_not_a_project(source: Path, files: list[Path], name: str, *, left_out: list[Path]) -> None:
    """In a folder where people work, a single data file is the device's. Of several, any may be another's."""
    if sign := sign_of_project(source) or next(iter(left_out), None):
        candidates = sorted({*files, *source.glob("[!.]*.np[yz]")})
        if len(candidates) > 1:
            raise UserError(
                f"{source} holds {sign.relative_to(source)}, so it is not one device's data, and it has several data "
                f"files, such as {candidates[0].relative_to(source)} and {candidates[1].relative_to(source)}. "
                f"Give --data the file of {name}, or a folder with only its data."
            )


def _name_in_kit(file: Path, source: Path) -> str:
    return file.relative_to(source.parent).as_posix()


def _rows_of(table: Table, name: str, source: Path) -> Array:
    if table.device is None:
        return np.arange(len(table.x))
    if name not in (owners := table.owners()):
        raise own_rows.no_rows_error(name, source, owners)
    return owners[name]


def _npz(source: Path, table: Table, name: str, scratch: Path) -> DeviceData:
    with zipfile.ZipFile(source) as archive:
        members = archive.infolist()
    arrays = own_rows.arrays_read(table, [member.filename.removesuffix(".npy").lower() for member in members])
    if table.device is None and len(arrays) == len(members):
        return DeviceData(source.name, {source.name: source})
    copy, arrays = scratch / source.name, arrays | own_rows.split_of_whole(table)
    own_rows.write_npz(arrays, _rows_of(table, name, source), copy, compression=members[0].compress_type)
    return DeviceData(source.name, {source.name: copy}, is_cut=table.device is not None)


def _npy(source: Path, table: Table, files: list[Path], name: str, scratch: Path) -> DeviceData:
    """The arrays go together in a folder, even if the user named x.npy."""
    folder = source if source.is_dir() else source.parent
    stored = {file.stem.lower(): file for file in folder.glob("*.npy")}
    rows, shipped = _rows_of(table, name, source), {}
    for array, values in own_rows.arrays_read(table, stored).items():
        if (content := stored[array]) not in files:
            raise UserError(f"{content} is a link to a file that does not go into a kit. Copy the array there.")
        if table.device is not None:
            with (content := scratch / content.name).open("wb") as file:
                own_rows.write_npy(values, rows, file)
        shipped[_name_in_kit(stored[array], folder)] = content
    for array, values in own_rows.split_of_whole(table).items():
        np.save(content := scratch / f"{array}.npy", values[rows])
        shipped[_name_in_kit(folder / content.name, folder)] = content
    return DeviceData(folder.name, shipped, is_cut=table.device is not None)


def _layouts(files: list[Path], has_texts: bool) -> dict[Path, Dialect]:
    first, find = (first_text_layout, find_text_layout) if has_texts else (first_layout, find_layout)
    first(list(map(str, files)))  # an error if no file has rows
    return {file: layout for file in files if (layout := find(str(file)))}


def _csv(source: Path, layouts: dict[Path, Dialect], name: str, others: Collection[str], scratch: Path) -> DeviceData:
    owned = [file for file, layout in layouts.items() if own_rows.device_column(layout, file) is not None]
    if owned and (unowned := [file for file in layouts if file not in owned]):
        raise UserError(
            f"{owned[0]} has a device column and {unowned[0]} has none, so it is not known whose that is. "
            "Give the column to every file, or give --data one file."
        )
    _check_one_table(layouts)
    if not owned:
        if source.is_dir():
            check_named_for(name, others, source, [file.relative_to(source) for file in layouts])
        # Copies, since a log that grew between being hashed and being packed would make a damaged kit.
        copies = {file: shutil.copyfile(file, scratch / str(number)) for number, file in enumerate(layouts)}
        return DeviceData(source.name, {_name_in_kit(file, source): copy for file, copy in copies.items()})
    shipped, owners = {}, set()
    for number, (file, layout) in enumerate(layouts.items()):
        copy = scratch / str(number)
        owners |= (here := own_rows.write_csv(name, file, layout, copy, is_log=source.is_dir()))
        if name in here:
            shipped[_name_in_kit(file, source)] = copy
    if not shipped:
        raise own_rows.no_rows_error(name, source, owners)
    return DeviceData(source.name, shipped, is_cut=True)


def _check_one_table(layouts: Mapping[Path, Dialect]) -> None:
    """A client reads every file of a folder by the same columns, so a file about something else is not data."""
    first = max(layouts, key=lambda file: layouts[file].has_header)
    for file, layout in layouts.items():
        if file != first and not _are_alike(layouts[first], layout):
            raise UserError(
                f"{first} and {file} have different columns, so they are not logs of one device. "
                "Give --data one file, or move the other away."
            )


def _are_alike(first: Dialect, other: Dialect) -> bool:
    """Columns are matched by name or, without a header, by place."""
    if not other.has_header:
        return len(other.names) in (len(first.names), len(list(filter(None, first.names))))
    shared = set(map(key, first.names)) & set(map(key, other.names))
    return len(shared - {"", "device"}) >= _FEWEST_SHARED_COLUMNS
