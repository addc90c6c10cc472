"""Deep Agents' private names, which any release may change without notice.

Where we only override one, losing it would raise nothing: our tools or a permission rule would just
stop applying. So each is checked, and a release that differs is refused.
"""

from importlib.metadata import version

from deepagents.backends import FilesystemBackend, utils

TESTED_VERSION = "0.7.32"


def incompatible(what: str) -> str:
    """The message for a release that has changed `what`."""
    return (
        f"deepagents {version('deepagents')} has changed {what}, which agentfs-deepagents relies"
        f" on. Upgrade agentfs-deepagents, or install deepagents=={TESTED_VERSION}"
    )


for _owner, _name in [(FilesystemBackend, "_real_path"), (utils, "_get_backend_read_file_type")]:
    if not hasattr(_owner, _name):
        raise ImportError(incompatible(_name))


def is_text(path: str) -> bool:
    """Whether Deep Agents expects a file of this name as text, and not in base64."""
    return utils._get_backend_read_file_type(path) == "text"
