"""The parsed lines of one CSV file, which may be growing. With a cache on the card, each line is parsed only once."""

import json
import logging
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

import numpy as np

from ....core import VERSION
from ....core.errors import UserError
from ....core.files import write_file
from ....core.notices import notice, warn
from ....core.protocol.schema import parse
from ....core.rows import Columns
from ..cache import Cache, Records, short_digest
from ..table import Array
from .layout import find_layout, records
from .parsing import LineParser, Words

log = logging.getLogger(__name__)

_DAMAGED_LINES, _DAMAGED_SHARE = 3, 0.01
_HOPELESS_LINES = 1000  # damaged ones beyond their share, at which the rest of the file is not worth reading
_BLOCK_BYTES, _SAVED_EVERY_BYTES, _END_BYTES = 1 << 16, 1 << 24, 4096


@dataclass
class _Bookmark:
    """How far a file has been parsed: `line` lines of `offset` bytes, which gave `count` records."""

    line: int = 0
    offset: int = 0
    count: int = 0
    text_crc: int = 0
    records_crc: int = 0
    breaks: int = 0
    damaged: int = 0
    damaged_line: int = 0  # the latest
    damage: str = ""
    labels: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    size: int = 0
    modified: str = ""  # nanoseconds, of which there are too many for a number in JSON


@dataclass
class Lines:
    """What was parsed. The first `whole` records are final, and one more may come from an unfinished last line."""

    records: Records
    labels: Words
    words: Words
    whole: int = 0


class LineReader:
    """In a log, a last line with no line end waits until it has one, and a few damaged lines are skipped.

    In a file by itself, that line counts if it looks whole, and damage is an error. `identity` outlasts a rename.
    """

    def __init__(self, identity: object, columns: Columns, cache: Cache, *, numeric: bool, is_log: bool) -> None:
        self._columns, self._cache, self._numeric, self._is_log = columns, cache, numeric, is_log
        reading = replace(columns, window=min(columns.window, 1), stride=1, gap_s=None)
        self._name = f"lines-{short_digest(identity, reading, numeric, is_log, VERSION)}"
        self._bookmark_path = cache.path(f"{self._name}-bookmark")
        self.cache_paths = (cache.path(self._name), self._bookmark_path)
        self._parser: LineParser | None = None
        self._at, self._ends, self._path = _Bookmark(), b"", ""
        self._saved_offset = 0

    def open(self, path: str) -> Lines | None:
        """What was parsed before and still holds: the same object, unless the file was rewritten. None if empty."""
        self._path = path
        if self._parser and not self._was_only_appended_to():
            self._parser = None
        if not self._parser:
            if (layout := find_layout(path, self._columns.label)) is None:
                return None
            parser = LineParser(path, layout, self._columns, numeric=self._numeric)
            self._separator = layout.separator
            self._lines = Lines(self._cache.records(self._name, parser.dtype), parser.labels, parser.words)
            self._at = self._stored_bookmark() or _Bookmark(
                layout.line, layout.offset, text_crc=self._crc(layout.offset)
            )
            for words, texts in ((parser.labels, self._at.labels), (parser.words, self._at.words)):
                for text in texts:
                    words.add(text)
            self._parser, self._ends, self._saved_offset = parser, self._read_ends(), self._at.offset
        self._lines.whole = self._at.count
        self._lines.records.truncate(self._at.count)
        return self._lines

    def unread_bytes(self) -> int:
        return os.stat(self._path).st_size - self._at.offset

    def unread_lines(self) -> Iterator[int]:
        """Counts, which add up to the lines that are yet to be parsed."""
        for text in self._chunks(self._at.offset):
            yield int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))

    def catch_up(self, most_lines: int) -> None:
        """Parse what is new since `open`, but stop once there are over `most_lines`."""
        before, status = replace(self._at), os.stat(self._path)
        self._at.modified = ""  # a bookmark that is saved on the way vouches for no version of the file
        try:
            while self._at.count <= most_lines and self._parse_block():
                if self._at.offset - self._saved_offset > _SAVED_EVERY_BYTES:
                    self._save()
        finally:
            self._at.size, self._at.modified, self._ends = status.st_size, str(status.st_mtime_ns), self._read_ends()
        if self._at != before:
            self._save()
        if self._at.damaged > _DAMAGED_LINES + _DAMAGED_SHARE * self._at.count:
            raise self._refusal(self._at)

    @property
    def damaged(self) -> int:
        return self._at.damaged

    def latest_damage(self) -> str:
        return str(self._refusal(self._at))

    def _refusal(self, at: _Bookmark) -> UserError:
        text = f"Line {at.damaged_line} of {self._path}: {at.damage}."
        return UserError(text, notice=notice("damaged line", line=at.damaged_line))

    def _parse_block(self) -> bool:
        """False at the end of the file."""
        assert self._parser
        self._cache.on_progress()
        with open(self._path, "rb", buffering=0) as file:
            text = os.pread(file.fileno(), _BLOCK_BYTES, self._at.offset)
        if not text:
            return False
        text = text[: text.rfind(b"\n") + 1]
        if text and (parsed := self._parser.block(text, self._at.breaks)) is not None:
            self._advance(
                parsed, replace(self._at, line=self._at.line + len(parsed), offset=self._at.offset + len(text))
            )
            return True
        return self._parse_lines(until=self._at.offset + (len(text) or _BLOCK_BYTES))

    def _parse_lines(self, until: int) -> bool:
        assert self._parser
        parser, at, parsed, unfinished = self._parser, replace(self._at), [], None
        for record in records(self._path, self._separator, at.line, at.offset):
            if not record.ended:
                unfinished = record
                break
            if parser.is_header(record.cells):
                at.breaks += 1
            else:
                try:
                    parsed.append(parser.line(record, at.breaks))
                except ValueError as error:
                    at.breaks, at.damaged = at.breaks + 1, at.damaged + 1
                    at.damaged_line, at.damage = record.line, str(error)
                    if not self._is_log or at.damaged > _HOPELESS_LINES + _DAMAGED_SHARE * at.count:
                        raise self._refusal(at) from None
            at.line, at.offset = record.line, record.offset
            if at.offset >= until:
                break
        self._advance(np.array(parsed, parser.dtype), at)
        if unfinished and not self._is_log and not parser.is_header(unfinished.cells):
            try:
                self._lines.records.append(np.array([parser.line(unfinished, at.breaks)], parser.dtype))
            except ValueError:
                warn(
                    log,
                    notice("lines skipped", lines=1),
                    "The last line of %s looks half written, and is left out.",
                    self._path,
                )
        return at.offset >= until

    def _advance(self, parsed: Array, at: _Bookmark) -> None:
        at.text_crc = self._crc(at.offset, self._at.offset, at.text_crc)
        at.records_crc, at.count = zlib.crc32(parsed.tobytes(), at.records_crc), at.count + len(parsed)
        self._lines.records.append(parsed)
        self._at, self._lines.whole = at, at.count

    def _save(self) -> None:
        """The records reach the card before the bookmark that counts them."""
        lines, self._saved_offset = self._lines, self._at.offset
        if self._bookmark_path and lines.records.stored >= self._at.count > 0:
            lines.records.sync()
            facts = asdict(replace(self._at, labels=tuple(lines.labels), words=tuple(lines.words)))
            with self._cache.writing():
                write_file(self._bookmark_path, json.dumps(facts), 0o600)

    def _stored_bookmark(self) -> _Bookmark | None:
        """None unless both the text and the records are as they were when it was saved."""
        with suppress(OSError, ValueError, TypeError):
            at = parse(_Bookmark, json.loads(self._bookmark_path.read_bytes())) if self._bookmark_path else None
            if at and at.count <= len(self._lines.records) and (self._is_untouched(at) or self._has_text(at)):
                crc = 0
                for piece in self._lines.records.pieces(0, at.count):
                    crc = zlib.crc32(piece.tobytes(), crc)
                return at if crc == at.records_crc else None
        return None

    def _was_only_appended_to(self) -> bool:
        """Between rounds, a file that has grown is judged by both ends of what was read, to spare the card."""
        if os.stat(self._path).st_size > self._at.size:
            return self._read_ends() == self._ends
        return self._is_untouched(self._at) or self._has_text(self._at)

    def _is_untouched(self, at: _Bookmark) -> bool:
        status = os.stat(self._path)
        return (status.st_size, str(status.st_mtime_ns)) == (at.size, at.modified)

    def _has_text(self, at: _Bookmark) -> bool:
        return self._crc(at.offset) == at.text_crc

    def _read_ends(self) -> bytes:
        with open(self._path, "rb") as file:
            size = min(self._at.offset, _END_BYTES)
            return file.read(size) + os.pread(file.fileno(), size, self._at.offset - size)

    def _crc(self, end: int, first: int = 0, crc: int = 0) -> int:
        for text in self._chunks(first, end):
            crc = zlib.crc32(text, crc)
        return crc

    def _chunks(self, first: int, end: int | None = None) -> Iterator[bytes]:
        with open(self._path, "rb", buffering=0) as file:
            end = os.fstat(file.fileno()).st_size if end is None else end
            for start in range(first, end, 1 << 19):
                self._cache.on_progress()
                yield os.pread(file.fileno(), min(1 << 19, end - start), start)
