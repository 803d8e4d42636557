"""Who may call, what they see, and how a server proves itself to Redis."""

import re
import secrets

import pytest

from kfuse import Client
from tests.clients.client.replicas import GRAPH, Code, error_of, message_types
from tests.fleet.certificates import Authority, credentials
from tests.fleet.graphs import chain
from tests.fleet.processes import TOKENS, Caller, refusal, refusal_to_start


def test_a_missing_or_wrong_token_gets_nothing(start_server, tokens_file):
    server = start_server("--tokens-file", tokens_file)
    key = Caller(server.address, TOKENS["red"]).compile(chain(0)).key
    for token in (None, "wrong", TOKENS["red"][:-1], TOKENS["red"] + "0", "red"):
        stranger = Caller(server.address, token)
        refusal(Code.UNAUTHENTICATED, stranger.compile, chain(0))
        refusal(Code.UNAUTHENTICATED, stranger.fetch, key)
        refusal(Code.UNAUTHENTICATED, stranger.capabilities)
    error_of(Code.UNAUTHENTICATED, Client(server.address, token="wrong").compile, GRAPH, "sm_90")
    assert TOKENS["red"][:-1] not in server.log.read_text() + server.http("/metrics")[1]


def test_a_tenant_sees_its_own_namespace(start_replica, redis, tokens_file):
    first, second = (start_replica("--tokens-file", tokens_file) for _ in range(2))
    made = Caller(first.address, TOKENS["red"]).compile(chain(0))
    for replica in (first, second):
        assert Caller(replica.address, TOKENS["red too"]).fetch(made.key) == made.plan
        refusal(Code.NOT_FOUND, Caller(replica.address, TOKENS["blue"]).fetch, made.key)

    for entry in redis.entries("*"):
        redis.run("COPY", entry, entry.replace("/red/", "/blue/"))
    blue = Caller(second.address, TOKENS["blue"])
    refusal(Code.NOT_FOUND, blue.fetch, made.key)
    assert blue.compile(chain(0)).nvrtc_compiles == 1, "a hit would tell what another has compiled"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# none\n", "has no token"),
        ("0123456789abcdef\n", "line 1: it is not NAMESPACE TOKEN"),
        ("\nred short\n", "line 2: a token has at least 16"),
        ("../red 0123456789abcdef\n", "a namespace is up to 64"),
        ("red 0123456789abcdef\nblue 0123456789abcdef\n", "line 2: an earlier line has the same"),
    ],
)
def test_a_bad_tokens_file_stops_the_server(tmp_path, text, cause):
    (tmp_path / "tokens").write_text(text)
    message = refusal_to_start("--listen", "127.0.0.1:0", "--tokens-file", tmp_path / "tokens")
    assert cause in message
    assert "0123456789abcdef" not in message


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0", "127.example.invalid:0"])
def test_off_loopback_a_server_needs_authentication(authority, address):
    identity = authority.server()
    for flags in ((), ("--tls-cert", identity.certificate, "--tls-key", identity.key)):
        assert "--allow-unauthenticated" in refusal_to_start("--listen", address, *flags)


def test_off_loopback_a_server_starts_when_told(start_server, tokens_file):
    for flags in (["--allow-unauthenticated"], ["--tokens-file", tokens_file]):
        server = start_server("--listen", "0.0.0.0:0", *flags)
        address = server.address.replace("0.0.0.0", "127.0.0.1")
        assert Caller(address, TOKENS["red"]).capabilities().archs
        assert "without --tls-cert" in server.log.read_text()


def test_tls(start_server, authority, tokens_file):
    identity = authority.server()
    flags = ["--tls-cert", identity.certificate, "--tls-key", identity.key]
    server = start_server(*flags, "--tokens-file", tokens_file)
    client = Client(server.address, tls_ca=authority.certificate, token=TOKENS["red"])
    key = client.compile(GRAPH, "sm_90").summary()["key"]
    assert Caller(server.address, TOKENS["red"], credentials(authority)).fetch(key)
    refusal(Code.UNAUTHENTICATED, Caller(server.address, None, credentials(authority)).fetch, key)
    refusal(Code.UNAVAILABLE, Caller(server.address, TOKENS["red"]).fetch, key)


def test_mutual_tls(start_server, authority, tmp_path):
    identity, me = authority.server(), authority.client()
    flags = ["--tls-cert", identity.certificate, "--tls-key", identity.key]
    server = start_server(*flags, "--tls-client-ca", authority.certificate)
    files = {"tls_client_cert": me.certificate, "tls_client_key": me.key}
    key = (
        Client(server.address, tls_ca=authority.certificate, **files)
        .compile(GRAPH, "sm_90")
        .summary()["key"]
    )
    assert Caller(server.address, None, credentials(authority, me)).fetch(key)
    for stranger in (None, Authority(tmp_path, "foreign").client()):
        caller = Caller(server.address, None, credentials(authority, stranger))
        refusal(Code.UNAVAILABLE, caller.fetch, key)


def test_bad_tls_files_stop_the_server(authority):
    one, other = authority.server(), authority.client()
    for flags, cause in (
        (["--tls-cert", one.certificate], "must be given together"),
        (["--tls-cert", one.key, "--tls-key", one.key], "holds no PEM certificate"),
        (["--tls-cert", one.certificate, "--tls-key", other.key], "is not the key of"),
        (["--tls-client-ca", authority.certificate], "needs --tls-cert"),
    ):
        assert cause in refusal_to_start("--listen", "127.0.0.1:0", *flags)


def test_no_request_carries_source_or_binaries():
    def reach(message):
        yield message.name
        for field in message.fields:
            if field.message_type and field.message_type.name != "AttributeList":
                yield from reach(field.message_type)

    types = message_types()
    requests = [found.DESCRIPTOR for name, found in types.items() if name.endswith("Request")]
    reached = {name for request in requests for name in reach(request)}
    assert "Node" in reached
    assert not reached & set(types["Plan"].DESCRIPTOR.file.message_types_by_name)


def test_names_reach_neither_the_plan_nor_a_new_line_of_the_log(start_server):
    server = start_server()
    name = "*/ \"'; DROP TABLE entries; --\n../../x\x1b[2J%n{}"
    request = chain(0)
    request.graph.inputs[0].name = request.graph.nodes[0].inputs[0] = name
    request.graph.nodes[0].name = name
    assert server.caller.compile(request).plan == start_server().caller.compile(chain(0)).plan

    request.graph.nodes[0].op = name
    assert "DROP TABLE" in refusal(Code.UNIMPLEMENTED, server.caller.compile, request).details()
    refusal(Code.INVALID_ARGUMENT, server.caller.fetch, name)
    lines = server.log.read_text().splitlines()
    assert sum("DROP TABLE" in line for line in lines) == 2
    assert all(re.match(r"\d{4}-", line) and line.isprintable() for line in lines)


def test_the_fleet_key_can_be_rotated(start_replica, tmp_path):
    old, new = secrets.token_hex(32), secrets.token_hex(32)

    def caller_with(*keys):
        (tmp_path / "keys").write_text("\n".join(keys))
        return start_replica("--fleet-key-file", tmp_path / "keys").caller

    first = caller_with(old, new)
    used, unused = first.compile(chain(0)), first.compile(chain(1))
    second = caller_with(new, old)
    assert second.fetch(used.key) == used.plan
    recent = second.compile(chain(2))
    assert first.fetch(recent.key) == recent.plan
    last = caller_with(new)
    assert last.fetch(used.key) == used.plan
    refusal(Code.NOT_FOUND, last.fetch, unused.key)


def test_redis_needs_a_url_and_a_fleet_key(redis, fleet_key, tmp_path):
    flags = ["--listen", "127.0.0.1:0", "--redis"]
    assert "--fleet-key-file" in refusal_to_start(*flags, redis.url)
    (tmp_path / "short").write_text("short\n")
    assert "at least 32" in refusal_to_start(
        *flags, redis.url, "--fleet-key-file", tmp_path / "short"
    )
    message = refusal_to_start(*flags, "redis://:hunter2@", "--fleet-key-file", fleet_key)
    assert "the Redis URL is not" in message
    assert "hunter2" not in message


def test_redis_with_a_password(start_server, start_redis, fleet_key, tmp_path):
    redis = start_redis("--requirepass", "p@ss/word", "--user", "me", "on", ">mine", "~*", "+@all")
    (tmp_path / "password").write_text("p@ss/word\r\n")

    def start(login, *flags):
        url = f"redis://{login}127.0.0.1:{redis.port}/3"
        flags += ("--fleet-key-file", fleet_key, "--redis-timeout", 60)
        return start_server("--redis", url, *flags)

    made = start("", "--redis-password-file", tmp_path / "password").caller.compile(chain(0))
    for login in (":p%40ss%2Fword@", "me:mine@"):
        assert start(login).caller.fetch(made.key) == made.plan
    for login, cause in ((":hunter2@", "WRONGPASS"), ("", "NOAUTH")):
        server = start(login)
        assert server.caller.compile(chain(0)).plan == made.plan
        assert server.metric("redis_up") == 0
        assert cause in server.log.read_text()
        assert "hunter2" not in server.log.read_text()


@pytest.mark.parametrize("hosts", ["IP:127.0.0.1", "DNS:elsewhere.invalid"])
def test_redis_with_tls(start_server, start_redis, fleet_key, authority, tmp_path, hosts):
    identity, me = authority.server(hosts=hosts), authority.client()
    files = ["--tls-cert-file", identity.certificate, "--tls-key-file", identity.key]
    redis = start_redis(*files, "--tls-ca-cert-file", authority.certificate, port_flag="--tls-port")
    flags = ["--redis", f"rediss://127.0.0.1:{redis.port}", "--fleet-key-file", fleet_key]
    flags += ["--redis-cert", me.certificate, "--redis-key", me.key, "--redis-timeout", 60]

    doubter = start_server(*flags, "--redis-ca", Authority(tmp_path, "foreign").certificate)
    doubter.caller.compile(chain(0))
    assert "Redis is down" in doubter.log.read_text()
    assert not redis.entries("plan")
    start_server(*flags, "--redis-ca", authority.certificate).caller.compile(chain(0))
    assert len(redis.entries("plan")) == (hosts == "IP:127.0.0.1")
