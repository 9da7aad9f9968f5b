"""When, and from which event, to ask a server for the rest of an event stream. No I/O and no clock."""

from gateway.protocol.sse import Decoder

MAX_FAILURES = 4  # in a row, to reconnect to one call's stream
_MAX_ID_LENGTH = 1024
_DEFAULT_SECS = 1.0
_MIN_CALL_SECS, _MAX_CALL_SECS = 0.05, 10.0
_MIN_LISTEN_SECS, _MAX_LISTEN_SECS = 1.0, 60.0


def resume_header(decoder: Decoder) -> dict[str, str]:
    """`Last-Event-ID`, or nothing if the server gave no id that a header can carry unchanged."""
    text = decoder.last_event_id or ""
    is_safe = 0 < len(text) <= _MAX_ID_LENGTH and text.isascii() and text.isprintable()
    return {"last-event-id": text} if is_safe and text == text.strip() else {}


def is_temporary(status: int) -> bool:
    """409 is from a server that has not yet noticed that the earlier connection is gone."""
    return status >= 500 or status in (408, 409, 429)


def call_delay(retry_secs: float | None, fruitless: int) -> float:
    """The wait before resuming a call's stream, after `fruitless` attempts in a row that brought no event."""
    asked = _DEFAULT_SECS if retry_secs is None else retry_secs
    least = min(_MIN_CALL_SECS * 3.0 ** min(fruitless, 3), _DEFAULT_SECS)
    return min(max(asked, least), _MAX_CALL_SECS)


def listen_delay(retry_secs: float | None, lasted_secs: float) -> float:
    """The wait before reopening the notification stream. Each reopening costs a listing, so it has a floor."""
    if retry_secs is None:
        return 0.0
    return min(max(retry_secs, _MIN_LISTEN_SECS - lasted_secs), _MAX_LISTEN_SECS)
