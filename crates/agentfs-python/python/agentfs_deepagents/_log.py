"""What the native half logs, passed on to the logger `agentfs_deepagents`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from ._native import take_log

logger = logging.getLogger("agentfs_deepagents")


@contextmanager
def logged() -> Iterator[None]:
    """Emit what has been logged by the time that the block ends."""
    try:
        yield
    finally:
        for level, line in take_log():
            logger.log(level, "%s", line)
