import time


def eventually(condition, timeout=15.0, interval=0.02):
    """Poll until `condition()` is truthy, and return what it gave. A failed assertion means "not yet"."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        last_try = time.monotonic() > deadline
        try:
            if result := condition():
                return result
        except AssertionError:
            if last_try:
                raise
        if last_try:
            raise AssertionError(f"still {result!r} after {timeout} s")
        time.sleep(interval)
