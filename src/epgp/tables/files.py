"""Writing files so that a failure never leaves half of one."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from epgp.errors import DataError


def check_destination(path: str | os.PathLike[str]) -> None:
    """Refuse a path that cannot become a file, before any work is spent on its content."""
    target = Path(path)
    if target.is_dir():
        raise DataError(f"Cannot write {target}: it is a folder. Add a file name.")
    if not target.parent.is_dir():
        raise DataError(f"Cannot write {target}: there is no folder {target.parent}. Create it.")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft to write, which takes the place of `path` only if the block succeeds."""
    check_destination(path)
    try:
        if Path(path).exists() and not Path(path).is_file():
            # A pipe or a device must be written to, not replaced.
            yield Path(path)
            return
        target = Path(path).resolve()
        draft = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
        try:
            yield draft
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise DataError(
            f"Cannot write {path}: {error.strerror or error}. Choose another place."
        ) from error
