"""What the SDK raises. An APIError's class says what kind of failure it is, and its code exactly which."""

from __future__ import annotations

from . import models


class BerthError(Exception):
    """The base of every error below."""


class TransportError(BerthError, ConnectionError):
    """The gateway could not be reached, or the connection broke, and retries did not help or were not safe."""


class ProtocolError(BerthError):
    """The other end does not answer like a Berth gateway, or cannot be trusted to be one."""


class ClosedError(BerthError):
    """This program has closed the socket, or detached from the process."""


class CommandError(BerthError):
    """A command that was run with check=True did not exit with 0."""

    def __init__(self, result: models.Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        return f"process {result.id}: {result.status}, exit code {result.exit_code}, stderr {result.stderr[-500:]!r}"


class APIError(BerthError):
    """A refusal: by the server, or by the SDK of something that the server would refuse."""

    def __init__(self, problem: models.Problem) -> None:
        super().__init__(problem)
        self.problem = problem
        self.code: models.Code = problem.code
        self.status = problem.status

    def __str__(self) -> str:
        return f"{self.problem.detail} ({self.code})"


class InvalidRequestError(APIError):
    """The request cannot work as it is: status 400, 413, 416 or 422."""


class AuthenticationError(APIError):
    """The token is missing, invalid, expired or revoked."""


class ForbiddenError(APIError):
    """The token, a policy or a file's permissions do not allow this."""


class NotFoundError(APIError):
    """There is no such session, process, file, snapshot, volume, template or host."""


class ConflictError(APIError):
    """The thing is not in a state for this, as when a process has ended, a session crashed or a file changed."""


class GoneError(APIError):
    """The session was deleted."""


class QuotaError(APIError):
    """A quota or a rate is used up."""


class PlatformError(APIError):
    """Something failed inside Berth."""


class UnavailableError(PlatformError):
    """Berth cannot serve this just now."""


class IncompleteError(APIError):
    """Some files below a folder could not be read, and all the rest has arrived. The code is that of the first.

    It lists up to 100 in skipped, and skipped_count counts them all.
    """

    def __init__(self, skipped: list[models.SkippedFile], skipped_count: int) -> None:
        self.skipped, self.skipped_count = skipped[:100], max(skipped_count, len(skipped))
        named = [f"{file.path!r:.200} ({file.code})" for file in skipped[:10]]
        if self.skipped_count > len(named):
            named.append(f"{self.skipped_count - len(named)} more")
        code = skipped[0].code if skipped else "internal"
        detail = f"everything arrived but {', '.join(named)}"
        super().__init__(refusal(403 if code == "permission_denied" else 409, code, detail).problem)
        self.args = (self.skipped, self.skipped_count)


_CLASSES: dict[int, type[APIError]] = {
    401: AuthenticationError,
    403: ForbiddenError,
    404: NotFoundError,
    408: UnavailableError,
    409: ConflictError,
    410: GoneError,
    412: ConflictError,
    429: QuotaError,
    502: UnavailableError,
    503: UnavailableError,
    504: UnavailableError,
}


def from_problem(problem: models.Problem) -> APIError:
    """Returns the error of the class that the problem's status calls for."""
    return _CLASSES.get(problem.status, PlatformError if problem.status >= 500 else InvalidRequestError)(problem)


def refusal(status: int, code: models.Code, detail: str) -> APIError:
    """Returns an error for which the server sent no problem document."""
    return from_problem(
        models.Problem(
            type=f"urn:berth:error:{code}",
            title=code,
            status=status,
            detail=detail,
            code=code,
            fault="platform" if status >= 500 else "caller",
        )
    )
