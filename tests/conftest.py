"""Keeps the Python tests away from the user's own cache and server, and seeds their slices."""

import os
import tempfile

import pytest

from tests import rotation

_CLIENT_SETTINGS = (
    "ALLOW_PLAINTEXT_TOKEN COMPILER_HASH DEVICE SERVER TIMEOUT TLS_CA TLS_CLIENT_CERT "
    "TLS_CLIENT_KEY TOKEN TOKEN_FILE"
)


def pytest_configure():
    rotation.fix_seed()


def pytest_terminal_summary(terminalreporter):
    terminalreporter.line(
        f"To draw the same cases again: {rotation.VARIABLE}={os.environ[rotation.VARIABLE]}"
    )


@pytest.fixture(scope="session", autouse=True)
def private_cache():
    # Not tmp_path: a path below that folder may be too long for a Unix socket.
    with (
        tempfile.TemporaryDirectory(prefix="kfuse-", ignore_cleanup_errors=True) as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("KFUSE_CACHE_DIR", folder)
        # Else a second request would never reach the server under test.
        patch.setenv("KFUSE_LOCAL_CACHE", "0")
        for name in _CLIENT_SETTINGS.split():
            patch.delenv(f"KFUSE_{name}", raising=False)
        yield folder
