"""The exceptions that users are meant to see."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit


class BusError(Exception):
    """A mistake or an obstacle that the user can cure. The message is one line: the cause, then the cure.

    Mark it `public` only if it can hold no scan's file name, patient id, date or age. Only then may Prefect show it.
    """

    def __init__(self, message: str, public: bool = False) -> None:
        super().__init__(message)
        self.public = public


class Halt(BusError):
    """An obstacle that every further job would meet too, such as a full disk or a server that is gone."""

    def __init__(self, message: str) -> None:
        super().__init__(message, public=True)


@contextmanager
def public_errors() -> Iterator[None]:
    """Mark every BusError of a block as public. For code that sees only settings, counts and scan ids."""
    try:
        yield
    except BusError as error:
        error.public = True
        raise


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


@contextmanager
def halting_on_full_disk() -> Iterator[None]:
    """Libraries report a full disk in many wrappings; users get one message."""
    try:
        yield
    except Exception as error:
        for cause in causes(error):
            no_space = isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT)
            if no_space or "disk is full" in str(cause) or "No space left" in str(cause):
                raise Halt(
                    "The disk is full. Free some space (see `bus cache`) or move the cache with BUS_CACHE_DIR, "
                    "then repeat the command: finished work is kept."
                ) from error
        raise


@contextmanager
def explaining_os_errors() -> Iterator[None]:
    """Turn a full disk, or a path that cannot be used, into a BusError."""
    try:
        with halting_on_full_disk():
            yield
    except OSError as error:
        if not error.filename:
            raise
        raise BusError(f"{error.filename}: {error.strerror}. Choose another path.") from error


def without_password(uri: str) -> str:
    """An address that may stand in a message or a link."""
    credentials, at, _ = urlsplit(uri).netloc.rpartition("@")
    return uri.replace(credentials + at, "", 1)
