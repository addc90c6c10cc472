"""E2B, Daytona and AgentCore on loopback, each under a path of its name. Usage: serve.py PORT KEY

Each vendor's own client runs against its mock too, in the wheel's tests, to keep it true.

A test can post to `/control/SANDBOX/WHAT`. `remove` ends the sandbox, and `expire` its token. With
`busy`, the next script is turned away. With `cut` or `gateway` it is run, and its answer is cut
half way or is a gateway's error. They take effect in turn, and `pass` lets one request through.
"""

import sys

import mock_agentcore  # noqa: F401
import mock_daytona  # noqa: F401
import mock_e2b  # noqa: F401
from web import Request, Server

Server(("127.0.0.1", int(sys.argv[1])), Request).serve_forever()
