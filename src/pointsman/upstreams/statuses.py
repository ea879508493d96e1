"""What an HTTP status alone says about a request's effect."""

# Each of these can follow an effect: the server, or a proxy before it, gave up or met an earlier attempt.
_DOUBTFUL_4XX = (408, 409, 424, 499)
# Any other 2xx, such as 202 or 207, speaks of work that is queued, or done in part.
_DONE = (200, 201, 203, 204, 205)


def is_refusal(status: int) -> bool:
    return 400 <= status < 500 and status not in _DOUBTFUL_4XX


def is_done(status: int) -> bool:
    return status in _DONE
