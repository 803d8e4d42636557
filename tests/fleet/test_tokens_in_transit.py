"""A token leaves its host only under TLS, unless the user says otherwise."""

import pytest

from kfuse import Client
from tests.clients.cli.programs import Cli
from tests.clients.client.replicas import SOFTMAX, Code, error_of
from tests.fleet.network import name_server, port_of, proxy
from tests.fleet.processes import TOKENS

TOKEN = TOKENS["red"]


@pytest.mark.parametrize(
    "address",
    [
        "kfuse.invalid:7433",
        "dns:///kfuse.invalid",
        "127.0.0.1.invalid:7433",
        "localhost.invalid:7433",
        "dns://127.0.0.1:53/localhost:7433",
        "ipv4:127.0.0.1:7433,192.0.2.1:7433",
        "ipv6:[2001:db8::1]:7433",
    ],
)
def test_off_loopback_a_token_needs_tls(address):
    message = error_of(Code.INVALID_ARGUMENT, Client, address, token=TOKEN)
    assert "KFUSE_TLS_CA" in message
    assert TOKEN not in message


def seen_by_proxy(server, **variables):
    """What a proxy sees of a compile, for which the server has a name as if on another host."""
    seen, port = bytearray(), port_of(server)
    with name_server(lambda: ["127.0.0.1"]) as dns, proxy(port, seen) as tunnel:
        settings = {"grpc_proxy": f"http://127.0.0.1:{tunnel}", "no_grpc_proxy": ""}
        cli = Cli(KFUSE_TOKEN=TOKEN, **settings, **variables)
        cli.json("compile", SOFTMAX, "--server", f"dns://127.0.0.1:{dns}/kfuse.test:{port}")
    return seen


def test_a_plaintext_token_that_is_allowed_passes_no_proxy(start_server, tokens_file):
    server = start_server("--tokens-file", tokens_file)
    assert not seen_by_proxy(server, KFUSE_ALLOW_PLAINTEXT_TOKEN="1")


def test_under_tls_a_proxy_is_used_and_sees_no_token(start_server, tokens_file, authority):
    identity = authority.server(hosts="DNS:kfuse.test")
    flags = ["--tls-cert", identity.certificate, "--tls-key", identity.key]
    server = start_server("--tokens-file", tokens_file, *flags)
    seen = seen_by_proxy(server, KFUSE_TLS_CA=str(authority.certificate))
    assert seen.startswith(b"CONNECT kfuse.test:")
    assert TOKEN.encode() not in seen
