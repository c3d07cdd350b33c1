"""Writing files whole or not at all."""

import os
from pathlib import Path

from gpuplan.core.errors import InputError


def write_whole(path: Path, text: str) -> None:
    """Replace `path` in one step, so that a failure leaves what was there."""
    data = text.encode("utf-8", errors="replace")
    try:
        if path.exists() and not path.is_file():  # a device or pipe must not be replaced
            path.write_bytes(data)
            return
        target = path.resolve()
        draft = target.with_name(f".gpuplan-{os.getpid()}.part")
        try:
            draft.write_bytes(data)
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"{path}: cannot be written ({error.strerror}); name a file in a folder that exists "
            "and has room"
        ) from None
