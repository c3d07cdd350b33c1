"""Compressed files as streams, with a limit on how far they may expand."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from typing import IO, cast

import zstandard

from gpuplan.core.errors import InputError

MAGIC = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"BZh": "bzip2",
    b"\xfd7zXZ": "xz",
    b"PK\x03\x04": "zip",
}
DAMAGED = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, zstandard.ZstdError)
MOST_EXPANSION = 200  # real logs shrink 5 to 30 times
FREE_BYTES = 200_000_000  # up to which any expansion is allowed
_READ_AHEAD_BYTES = 1 << 17


def unpacked(file: IO[bytes], compression: str, name: str) -> IO[bytes]:
    if compression == "zip":
        stream = _only_member(file, name)
    elif compression == "zstd":
        stream = io.BufferedReader(_ZstdFrames(file))
    else:
        opener = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}[compression]
        stream = cast(IO[bytes], opener(file))  # type: ignore[operator]
    return io.BufferedReader(_Limited(stream, file, name), 1 << 16)


def check_expansion(file: IO[bytes], compression: str, name: str) -> None:
    """Read on for as long as it expands too fast, so that such a file is refused at the start."""
    with unpacked(file, compression, name) as stream:
        total = 0
        while total <= FREE_BYTES and (more := stream.read(1 << 22)):
            total += len(more)
            if total < MOST_EXPANSION / 2 * (file.tell() - _READ_AHEAD_BYTES):
                return


def _only_member(file: IO[bytes], name: str) -> IO[bytes]:
    try:
        archive = zipfile.ZipFile(file)
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if len(names) != 1 or archive.getinfo(names[0]).flag_bits & 1:
            raise InputError(f"{name}: holds several files or needs a password; unpack it")
        return archive.open(names[0])
    except (NotImplementedError, UnicodeError):  # as Deflate64, which Windows uses
        raise InputError(f"{name}: a kind of zip that cannot be read; unpack it") from None


class _Limited(io.RawIOBase):
    def __init__(self, stream: IO[bytes], packed: IO[bytes], name: str) -> None:
        self._stream, self._packed, self._name, self._total = stream, packed, name, 0

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        self._stream.close()
        super().close()

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._stream.read(min(len(buffer), 1 << 22))
        self._total += len(data)
        if self._total > max(FREE_BYTES, MOST_EXPANSION * self._packed.tell()):
            raise InputError(
                f"{self._name}: unpacks to over {FREE_BYTES // 10**6} MB and {MOST_EXPANSION} "
                "times its size, as no real log does; if it is one, unpack it first"
            )
        buffer[: len(data)] = data
        return len(data)


class _ZstdFrames(io.RawIOBase):
    """Unlike the library's own stream, this notices a file that was cut short."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._ready = file, memoryview(b"")
        self._frame = zstandard.ZstdDecompressor().decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        while not self._ready:
            packed = (self._frame.eof and self._frame.unused_data) or self._file.read(1024)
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
