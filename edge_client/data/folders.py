"""Which files in a folder are data, and which look like data but cannot be read."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from ...core.errors import UserError
from ...core.notices import notice
from .media.classes import places

Kind = Literal["npz", "npy", "csv", "images", "sounds"]
IN_CLASS_FOLDERS: tuple[Kind, ...] = ("images", "sounds")


def _ending(suffixes: str, after: str = "") -> re.Pattern[str]:
    return re.compile(rf"\.({suffixes}){after}$", re.I)


_ROTATED = r"([._-]\d[\d._:T-]*|\.old)?"  # a.csv.1, a.csv-20240131 and a.csv.2024-01-31_18
_READABLE: dict[Kind, re.Pattern[str]] = {
    "npy": _ending("npy"),
    "images": _ending("png|jpe?g|jpe|jfif|bmp|gif|webp|avif|tiff?|p[bgnp]m"),
    "sounds": _ending("wave?"),
    "csv": _ending("csv|tsv", _ROTATED),
}
_TEXT = _ending("txt|log|dat|data", _ROTATED)
_UNREADABLE: dict[Kind, dict[str, re.Pattern[str]]] = {
    "npy": {},
    "images": {
        "HEIC photos cannot be read. Convert them to JPEG; on an iPhone, set the camera's format to Most Compatible": (
            _ending("heic|heif|hif")
        ),
        "This kind of image cannot be read. Convert it to JPEG or PNG": _ending(
            "dng|cr2|cr3|nef|arw|raf|orf|rw2|jxl|jp2|svg|psd|tga|dcm"
        ),
    },
    "sounds": {
        "This kind of sound cannot be read. Convert it to WAV, as with `ffmpeg -i a.mp3 a.wav`": _ending(
            "mp3|flac|ogg|oga|opus|m4a|aac|aiff?|wma|amr|caf"
        ),
    },
    "csv": {
        "Compressed logs cannot be read. Unpack them, and give logrotate `nocompress`": _ending("gz|bz2|xz|zst|zip|7z"),
        "This kind of table cannot be read. Save it as CSV": _ending("xlsx?|ods|parquet|jsonl|ndjson"),
        "Its name is not that of a log. To have it read, end the name with .csv": _ending("csv|tsv", r"[.~][^.]*"),
    },
}
_NO_TABLE = _ending("xlsx?|ods|parquet|gz|bz2|xz|zst|zip|7z|json|pt|pkl|h5|mat")
_IN_NO_SPLIT = "It lies beside the folders for training and test. Move it into one of them"
_NOT_A_LOG = "It lacks the columns of the logs. If it is a log, end its name with .csv"
_DOCUMENT = re.compile(
    r"(read_?me|licen[cs]e|copying|notice|change(log|s)|authors|citation|requirements|notes)(?![a-z])", re.I
)
# What a NAS, Windows, macOS or a photo viewer keeps among the user's files. "thumbs" may well be a class.
_SYSTEM_FOLDER = re.compile(
    r"\..*|__MACOSX.*|@eaDir|@__thumb|@Recycle|@Recently-Snapshot|#recycle|#snapshot|\$RECYCLE\.BIN|lost\+found"
    r"|System Volume Information|_?thumbnails|_thumbs",
    re.I,
)


class Skipped(NamedTuple):
    path: str
    reason: str  # the cause and the fix


class Contents(NamedTuple):
    kind: Kind
    files: list[str]
    skipped: list[Skipped]


def describe_skipped(skipped: list[Skipped]) -> str:
    """The first file for each reason."""
    counts, firsts = Counter(each.reason for each in skipped), {each.reason: each.path for each in reversed(skipped)}
    return " ".join(
        f"{firsts[reason]}{f' and {count - 1:,} more' if count > 1 else ''}: {reason}."
        for reason, count in counts.items()
    )


def contents(path: Path) -> Contents:
    if path.is_dir():
        return _folder_contents(path)
    if not path.is_file():
        raise UserError(f"There is no data file at {path}. Check the path.", notice=notice("no data"))
    if (suffix := path.suffix.lower()) == ".npy":
        return Contents("npy", sorted(map(str, path.parent.glob("*.npy"))), [])
    for kind in IN_CLASS_FOLDERS:
        if _READABLE[kind].search(path.name) or any(_unreadable(kind, [path.name])):
            raise UserError(f"{path} is one {kind[:-1]}. Give a folder that holds a folder of {kind} for each class.")
    if _NO_TABLE.search(path.name):
        raise UserError(
            f"{path} is a {suffix} file, which cannot be read. Save the rows as CSV or .npz.",
            notice=notice("unreadable file"),
        )
    with path.open("rb") as file:
        return Contents("npz" if suffix == ".npz" or file.read(4) == b"PK\3\4" else "csv", [str(path)], [])


def _folder_contents(folder: Path) -> Contents:
    """In a mixed folder, the commonest kind is meant."""
    closed: list[OSError] = []
    names = sorted(_walk(folder, closed))
    skipped = [Skipped(error.filename, f"{error.strerror}. Let this user open the folder") for error in closed]
    found: dict[Kind, list[str]] = {kind: list(filter(ending.search, names)) for kind, ending in _READABLE.items()}
    texts = [name for name in names if _TEXT.search(name) and not _DOCUMENT.match(os.path.basename(name))]
    others = []
    if len(found["csv"]) + len(texts) > max(len(found[kind]) for kind in found if kind != "csv"):
        logs, others = _logs_among(texts, found["csv"])
        found["csv"] = sorted(found["csv"] + logs)
    unreadable = {kind: list(_unreadable(kind, sorted({*names} - {*found[kind], *texts}))) for kind in found}
    # A stray archive or spreadsheet says nothing of the kind, but a folder of HEIC photos is one of images.
    counts = {kind: len(found[kind]) + (len(unreadable[kind]) if kind in IN_CLASS_FOLDERS else 0) for kind in found}
    unreadable["csv"] += [Skipped(name, _NOT_A_LOG) for name in others]
    kind = max(found, key=lambda each: counts[each])
    if kind in IN_CLASS_FOLDERS:
        found[kind], beside = _within_splits(folder, found[kind])
        skipped += [Skipped(name, _IN_NO_SPLIT) for name in beside]
    if found[kind]:
        return Contents(kind, found[kind], skipped + unreadable[kind])
    if skipped := skipped + unreadable["images"] + unreadable["sounds"] + unreadable["csv"]:
        raise UserError(
            f"{folder} holds no data that can be read. {describe_skipped(skipped)}",
            notice=notice("files skipped", files=len(skipped)),
        )
    raise UserError(
        f"{folder} holds no CSV files, images, WAV files or .npy files. Check the path; name an .npz file itself.",
        notice=notice("no data"),
    )


def _within_splits(folder: Path, files: list[str]) -> tuple[list[str], list[str]]:
    """The files that are read, and those that lie beside the splits."""
    try:
        used = places(folder, files)
    except UserError:  # the reader will say which have no class
        return files, []
    beside = [name for name in files if os.path.dirname(name) not in used]
    return [name for name in files if os.path.dirname(name) in used], beside


def _walk(top: Path, closed: list[OSError]) -> Iterator[str]:
    """The files that are not hidden. Links are followed, but not in circles."""
    above = {str(top): {top.resolve()}}
    for folder, below, files in os.walk(top, onerror=closed.append, followlinks=True):
        route = above.pop(folder)
        targets = {name: Path(folder, name).resolve() for name in below if not _SYSTEM_FOLDER.fullmatch(name)}
        below[:] = [name for name, target in targets.items() if target not in route]
        above |= {os.path.join(folder, name): route | {targets[name]} for name in below}
        yield from (os.path.join(folder, name) for name in files if not name.startswith((".", "~$")))


def _unreadable(kind: Kind, names: list[str]) -> Iterator[Skipped]:
    for name in names:
        if reason := next((reason for reason, ending in _UNREADABLE[kind].items() if ending.search(name)), None):
            yield Skipped(name, reason)


def _logs_among(texts: list[str], csv_files: list[str]) -> tuple[list[str], list[str]]:
    """The text files that are logs, and those that are something else. One with no rows yet is neither.

    A log has the columns of the first CSV file or, where there is none, those of most of the text.
    """
    if not texts:
        return [], []
    columns = {name: found for name in texts if (found := _columns(name)) is not None}
    sizes: Counter[frozenset[str]] = Counter()
    for name, found in columns.items():
        sizes[found] += os.path.getsize(name) if found else 0
    usual = next(filter(None, map(_columns, csv_files)), None) or max(sizes, key=sizes.__getitem__, default=frozenset())
    logs = {name for name, found in columns.items() if _are_alike(found, usual)}
    return list(logs), [name for name in columns if name not in logs]


def _are_alike(columns: frozenset[str], usual: frozenset[str]) -> bool:
    """Names may come and go as a logger is updated. With no header, only the number of columns can tell."""
    if not columns or "1" in columns or "1" in usual:
        return bool(columns) and len(columns) == len(usual)
    return 2 * len(columns & usual) > len(usual)


def _columns(path: str) -> frozenset[str] | None:
    """The names in a file's header. There are none if it is no table, and None if it has no rows yet."""
    try:
        status = os.stat(path)
        return _columns_when(path, (status.st_ctime_ns, status.st_size))
    except FileNotFoundError:  # rotated away just now
        return None
    except (UserError, OSError):
        return frozenset()


@lru_cache(4096)
def _columns_when(path: str, version: tuple[int, int]) -> frozenset[str] | None:
    from .csv.columns import general_name  # a device with images or arrays does without the CSV reader
    from .csv.layout import find_layout

    layout = find_layout(path)
    return frozenset(map(general_name, layout.names)) if layout else None
