"""An exception as the `reason`, `detail` and `recoverable` of a park or a failed replay."""

import json
import traceback

from layby_client.errors import Unrecoverable
from layby_client.events import Json

# What Layby keeps. Together they also fit the 64 KiB that it reads of an answer.
REASON_BYTES = 2_000
DETAIL_BYTES = 32_000


def describe(error: BaseException) -> Json:
    return {
        "reason": _fit("".join(traceback.format_exception_only(error)).strip(), REASON_BYTES),
        "detail": _fit("".join(traceback.format_exception(error)), DETAIL_BYTES),
        "recoverable": "unrecoverable" if isinstance(error, Unrecoverable) else None,
    }


def _fit(text: str, limit: int) -> str:
    """Cut the middle out until the text, as JSON, fits: both ends of a traceback matter."""
    keep, cut = limit // 2, text
    while len(cut) > limit or len(json.dumps(cut)) > limit:
        keep = keep * 9 // 10
        cut = f"{text[:keep]} [cut] {text[-keep:]}"
    return cut
