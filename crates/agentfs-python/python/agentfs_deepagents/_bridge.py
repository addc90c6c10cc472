"""The threads that carry the native half's requests to a transport."""

import contextlib
import threading

from . import _native
from ._log import logger
from ._transport import Transport, TransportError


def serve(transport: Transport | None) -> _native.Requests | None:
    """Answer a backend's requests for as long as that lives."""
    if transport is None:
        return None
    if not isinstance(transport, Transport):
        raise ValueError("the transport must be an instance of a subclass of Transport")
    workers = _Workers(transport)
    workers.add()
    return workers.requests


class _Workers:
    """One thread always waits, so that a long command holds up nothing.

    They are daemons, and are kept: the interpreter joins other threads before its exit handlers,
    which still have requests to make, and lets no new thread start by then.
    """

    def __init__(self, transport: Transport) -> None:
        self.requests = _native.Requests()
        self._transport = transport
        self._idle = threading.Semaphore(0)

    def add(self) -> None:
        threading.Thread(target=self._work, name="agentfs-transport", daemon=True).start()

    def _work(self) -> None:
        while (request := self.requests.next()) is not None:
            # The count is of the threads that wait, other than the first.
            if not self._idle.acquire(blocking=False):
                with contextlib.suppress(RuntimeError):
                    self.add()
            self._answer(request)
            self._idle.release()

    def _answer(self, request: _native.Request) -> None:
        transport = self._transport
        try:
            if request.method == "run":
                request.answer(*transport.run(request.text, request.timeout))
            elif request.method == "upload":
                transport.upload(request.text, request.data())
                request.answer(b"", b"", 0)
            else:
                request.answer(transport.download(request.text), b"", 0)
        except TransportError as error:
            request.fail(str(error), False)
        except BaseException as error:
            logger.warning("the transport's %s failed", request.method, exc_info=True)
            # Its message could hold anything, and this one goes to the model.
            raised = f"the transport raised {type(error).__name__}"
            request.fail(f"{raised}, so the request may or may not have been carried out", True)
