"""Why something could not be done in a sandbox."""

from __future__ import annotations

from fumehood._jobs import Error


class SandboxError(Error):
    """`code` is the server's, such as "no_such_sandbox" or "full", or None if it gave none.

    An error about a file is also the matching `OSError`, such as `FileNotFoundError`.
    """

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


class NotFound(SandboxError, FileNotFoundError):
    pass


class AlreadyExists(SandboxError, FileExistsError):
    pass


class PermissionDenied(SandboxError, PermissionError):
    pass


class IsADirectory(SandboxError, IsADirectoryError):
    pass


class NotADirectory(SandboxError, NotADirectoryError):
    pass


OF_FILES: dict[str | None, type[SandboxError]] = {
    "not_found": NotFound,
    "already_exists": AlreadyExists,
    "permission_denied": PermissionDenied,
    "is_a_directory": IsADirectory,
    "not_a_directory": NotADirectory,
}
