import time


def eventually(check, seconds=120):
    """Returns the first true value of `check()`. The limit is there only to end a hang."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, f"never true: {check.__code__}"
        time.sleep(0.05)
    return value
