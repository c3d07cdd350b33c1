"""Writing files whole or not at all, and leaving nothing behind."""

import errno
import os
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuplan.core.errors import InputError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
_unfinished: set[Path] = set()
_lock = threading.RLock()


def write_whole(path: Path, content: str | bytes) -> None:
    """Replace `path` in one step, so that a failure leaves what was there."""
    write_together({path: [content]})


def write_together(files: Mapping[Path, Iterable[str | bytes]]) -> None:
    """Write each file's pieces, and replace none of the files until all are written."""
    drafts: dict[Path, Path] = {}
    try:
        for path, pieces in files.items():
            with _writing(path):
                if not _is_special(path):
                    drafts[path] = _draft(path, len(drafts))
                    _unfinished.add(drafts[path])
                with drafts.get(path, path).open("wb") as file:
                    file.writelines(map(as_bytes, pieces))
                if path in drafts and path.exists():
                    drafts[path].chmod(path.stat().st_mode)
        for path, draft in drafts.items():
            with _writing(path):
                draft.replace(path.resolve())
    finally:
        for draft in drafts.values():
            _remove(draft)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    fix = "make room there, or set TMPDIR to a folder that has some"
    try:
        with _lock:
            _unfinished.add(folder := Path(tempfile.mkdtemp(prefix="gpuplan-")))
    except OSError as error:
        raise InputError(f"no temporary folder can be made ({error.strerror}); {fix}") from None
    try:
        yield folder
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise InputError(f"{folder.parent}: no room for temporary files; {fix}") from None
    finally:
        _remove(folder)


def remove_unfinished() -> None:
    """For a process that must end at once, whatever its threads are doing."""
    _lock.acquire()  # for good, so that no thread makes another
    for path in list(_unfinished):
        with suppress(OSError):  # under another name, no thread can add to it either
            path = path.rename(path.with_suffix(".gone"))
        _remove(path)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
    shutil.rmtree(path, ignore_errors=True)
    _unfinished.discard(path)


def as_bytes(content: str | bytes) -> bytes:
    return content if isinstance(content, bytes) else content.encode("utf-8", errors="replace")


def check_writable(path: Path) -> None:
    """Fail now, where writing `path` would fail after long work."""
    with _writing(path):
        if path.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if not _is_special(path):
            draft = _draft(path, 0)
            draft.touch()
            draft.unlink()


def replaces_an_input(path: Path, inputs: Iterable[Path]) -> str | None:
    """The refusal, if writing `path` would."""
    if os.path.exists(path) and any(map(path.samefile, filter(os.path.exists, inputs))):
        return f"{path}: is an input of this command; write to another file"
    return None


def _is_special(path: Path) -> bool:
    """A device or pipe must not be replaced."""
    return path.exists() and not path.is_file()


def _draft(path: Path, number: int) -> Path:
    return path.resolve().with_name(f".gpuplan-{os.getpid()}-{number}.part")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "name a file in a folder that exists and that you may write to"
        if error.errno in NO_ROOM:
            fix = "make room, or name a file on a disk that has room"
        raise InputError(f"{path}: cannot be written ({error.strerror}); {fix}") from None
