"""A refusal, before any dialect has wrapped it."""


class ApiError(Exception):
    """`code` is stable and public. `message` names the cause and the remedy."""

    def __init__(
        self, status: int, code: str, message: str, *, param: str | None = None, retry: bool = False
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.param = param
        self.retry = retry


def bad_request(param: str, expected: str) -> ApiError:
    return ApiError(400, "invalid_request", f"`{param}` must be {expected}.", param=param)
