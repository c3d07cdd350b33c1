"""Finding input files, and opening them whatever their compression and encoding."""

import bz2
import codecs
import glob
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, cast

import zstandard

from gpuplan.core.errors import InputError
from gpuplan.core.fence import folder_of

_HEAD_BYTES = 1 << 18
_MAGIC = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"BZh": "bzip2",
    b"\xfd7zXZ": "xz",
    b"PK\x03\x04": "zip",
}
_DATA_SUFFIXES = {".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet"}
_DATA_SUFFIXES |= {".log", ".out", ".xlsx", ".xls", ".ods"}
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_DAMAGED = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, zstandard.ZstdError)


class UnrecognisedError(InputError):
    """The file holds something other than what the reader was looking for."""


@dataclass(frozen=True)
class Source:
    path: Path
    from_folder: bool = False  # found beside others, not named by the user
    sheet: str | None = None

    def __str__(self) -> str:
        return str(self.path) if self.sheet is None else f"{self.path}#{self.sheet}"

    @cached_property
    def _start(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(8)

    @cached_property
    def is_workbook(self) -> bool:
        with suppress(*_DAMAGED, NotImplementedError, ValueError):
            if self._start.startswith(b"PK"):
                with zipfile.ZipFile(self.path) as archive:
                    return not {"[Content_Types].xml", "mimetype"}.isdisjoint(archive.namelist())
            return self._start.startswith(_OLD_WORKBOOK)
        return False

    @cached_property
    def compression(self) -> str | None:
        found = (name for magic, name in _MAGIC.items() if self._start.startswith(magic))
        return None if self.is_workbook else next(found, None)

    @cached_property
    def head(self) -> bytes:
        with self.open_bytes() as file:
            return file.read(_HEAD_BYTES)

    @cached_property
    def encoding(self) -> str:
        head = self.head
        if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
            return "utf-32"
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        if head[:200].count(0) > len(head[:200]) / 3:
            return "utf-16-le" if head[0] else "utf-16-be"
        try:
            codecs.getincrementaldecoder("utf-8")().decode(head)
        except UnicodeDecodeError:
            return "cp1252"  # numbers, times and known headers read alike in every code page
        return "utf-8-sig"

    @property
    def head_text(self) -> str:
        return self.head.decode(self.encoding, errors="replace")

    @contextmanager
    def open_bytes(self) -> Iterator[IO[bytes]]:
        try:
            with ExitStack() as stack:
                file: IO[bytes] = stack.enter_context(self.path.open("rb"))
                if self.compression is not None:
                    file = stack.enter_context(self._unpacked(file))
                yield file
        except PermissionError:
            raise InputError(f"{self}: permission denied; make it readable") from None
        except _DAMAGED as error:
            raise InputError(f"{self}: damaged or cut short ({error}); copy it again") from None

    @contextmanager
    def open_text(self) -> Iterator[IO[str]]:
        with self.open_bytes() as file, io.TextIOWrapper(file, self.encoding, "replace") as text:
            yield text

    def _unpacked(self, file: IO[bytes]) -> IO[bytes]:
        if self.compression == "zip":
            try:
                return self._only_member(zipfile.ZipFile(file))
            except (NotImplementedError, UnicodeError):  # as Deflate64, which Windows uses
                raise InputError(f"{self}: a kind of zip that cannot be read; unpack it") from None
        if self.compression == "zstd":
            return io.BufferedReader(_ZstdFrames(file))
        opener = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}[self.compression or ""]
        return cast(IO[bytes], opener(file))  # type: ignore[operator]

    def _only_member(self, archive: zipfile.ZipFile) -> IO[bytes]:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if len(names) != 1 or archive.getinfo(names[0]).flag_bits & 1:
            raise InputError(f"{self}: holds several files or needs a password; unpack it")
        return archive.open(names[0])


class _ZstdFrames(io.RawIOBase):
    """Unlike the library's own stream, this notices a file that was cut short."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._ready = file, memoryview(b"")
        self._frame = zstandard.ZstdDecompressor().decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        while not self._ready:
            packed = (self._frame.eof and self._frame.unused_data) or self._file.read(4096)
            if not packed:
                if self._frame.eof:
                    return 0
                raise EOFError("the last frame is incomplete")
            if self._frame.eof:
                self._frame = zstandard.ZstdDecompressor().decompressobj()
            self._ready = memoryview(self._frame.decompress(packed))
        size = min(len(buffer), len(self._ready))
        buffer[:size], self._ready = self._ready[:size], self._ready[size:]
        return size


def find(patterns: Iterable[str | Path], base: Path = Path()) -> list[Source]:
    """The files that some names, globs and folders stand for, each once."""
    sources: dict[object, Source] = {}
    problems: list[str] = []
    for pattern in patterns:
        try:
            for source in _matches(str(pattern), base):
                sources.setdefault((source.path.resolve(), source.sheet), source)
        except InputError as error:
            problems += error.problems
        except (OSError, ValueError, RuntimeError) as error:
            problems.append(f"{pattern}: cannot be opened ({error}); check the name")
    if problems or not sources:
        raise InputError(*problems or ["no file is named; give at least one"])
    return list(sources.values())


def _matches(pattern: str, base: Path) -> list[Source]:
    base = folder_of(pattern, base)
    named = base / Path(pattern).expanduser()
    if named.exists():
        paths = [named]
    elif (book := Path(str(named).rpartition("#")[0])).is_file() and Source(book).is_workbook:
        return [Source(book, sheet=pattern.rpartition("#")[2])]
    else:
        matches = glob.glob(str(Path(pattern).expanduser()), root_dir=base, recursive=True)  # noqa: PTH207
        paths = [base / match for match in sorted(matches)]
    sources = []
    for path in paths:
        if path.is_dir():
            sources += [
                Source(file, True) for file in sorted(path.rglob("*")) if _is_data(file, path)
            ]
        elif path.is_file():
            sources.append(Source(path))
        else:
            raise InputError(f"{path}: not an ordinary file; save its content to one first")
    if not paths:
        raise InputError(f"{named}: no such file; check the name and its folder")
    if not sources:
        raise InputError(f"{named}: holds no table, JSON or text file; name the files themselves")
    return sources


def _is_data(file: Path, folder: Path) -> bool:
    hidden = any(part.startswith((".", "~$")) for part in file.relative_to(folder).parts)
    suffixes = {suffix.lower() for suffix in file.suffixes}
    return file.is_file() and not hidden and not suffixes.isdisjoint(_DATA_SUFFIXES)
