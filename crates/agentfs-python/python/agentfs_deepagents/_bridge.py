"""The threads that carry the native half's requests to a Python object."""

import contextlib
import threading

from . import _native
from ._log import logger
from ._refusal import Refusal


def serve(target: object, noun: str) -> _native.Requests:
    """Call `target`'s methods for as long as the backend that has the requests lives."""
    workers = _Workers(target, noun)
    workers.add()
    return workers.requests


class _Workers:
    """One thread always waits, so that a long call holds up nothing.

    They are daemons, and are kept: the interpreter joins other threads before its exit handlers,
    which still have requests to make, and lets no new thread start by then.
    """

    def __init__(self, target: object, noun: str) -> None:
        self.requests = _native.Requests()
        self._target = target
        self._noun = noun
        self._idle = threading.Semaphore(0)

    def add(self) -> None:
        threading.Thread(target=self._work, name=f"agentfs-{self._noun}", daemon=True).start()

    def _work(self) -> None:
        while (request := self.requests.next()) is not None:
            # The count is of the threads that wait, other than the first.
            if not self._idle.acquire(blocking=False):
                with contextlib.suppress(RuntimeError):
                    self.add()
            self._answer(request)
            # It may hold a whole file, and the wait for the next one may be long.
            del request
            self._idle.release()

    def _answer(self, request: _native.Request) -> None:
        try:
            request.answer(getattr(self._target, request.method)(*request.arguments))
        except Refusal as error:
            request.fail(error._kind, str(error))
        except BaseException as error:
            logger.warning("the %s's %s failed", self._noun, request.method, exc_info=True)
            # Its message could hold anything, and this one goes to the model.
            raised = f"the {self._noun} raised {type(error).__name__}"
            unknown = f"{raised}, so the request may or may not have been carried out"
            request.fail("outcome_unknown", unknown)
