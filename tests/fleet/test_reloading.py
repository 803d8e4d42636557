"""Tokens, certificates and Redis's password change with no restart."""

from kfuse import Client
from tests.clients.client.replicas import Code
from tests.fleet.certificates import Authority, credentials
from tests.fleet.graphs import chain
from tests.fleet.processes import TOKENS, Caller, refusal


def test_tokens(start_server, tokens_file, tmp_path):
    server = start_server("--tokens-file", tokens_file)
    old, new = Caller(server.address, TOKENS["red"]), Caller(server.address, "n" * 16)
    (tmp_path / "mine").write_text(TOKENS["red"])
    job = Client(server.address, token_file=tmp_path / "mine")
    made = old.compile(chain(0))
    refusal(Code.UNAUTHENTICATED, new.capabilities)

    tokens_file.write_text(f"red {'n' * 16}")
    (tmp_path / "mine").write_text("n" * 16)
    server.await_log("reloaded the tokens")
    refusal(Code.UNAUTHENTICATED, old.capabilities)
    assert new.fetch(made.key) == made.plan
    assert job.capabilities()

    tokens_file.write_text("red short")
    server.await_log("kept the tokens as before")
    assert new.fetch(made.key) == made.plan

    tokens_file.write_text("")
    server.await_log("reloaded the tokens", 2)
    for caller in (new, server.caller):
        refusal(Code.UNAUTHENTICATED, caller.capabilities)


def test_certificates(start_server, authority, tmp_path):
    successor = Authority(tmp_path, "successor")
    links = {name: tmp_path / name for name in ("tls-cert", "tls-key", "tls-client-ca")}

    def point(name, file):
        """As Kubernetes updates a secret."""
        (tmp_path / "link").symlink_to(file)
        (tmp_path / "link").replace(links[name])

    def caller_under(issuer):
        return Caller(server.address, None, credentials(issuer, issuer.client()))

    old, new = authority.server(), successor.server()
    for name, file in zip(links, (old.certificate, old.key, authority.certificate), strict=True):
        point(name, file)
    server = start_server(*(f"--{name}={link}" for name, link in links.items()))
    connected = caller_under(authority)
    key = connected.compile(chain(0)).key

    point("tls-cert", new.certificate)
    server.await_log("kept the certificates as before")
    assert caller_under(authority).fetch(key)

    point("tls-client-ca", successor.certificate)
    point("tls-key", new.key)
    server.await_log("reloaded the certificates")
    assert caller_under(successor).fetch(key) == connected.fetch(key)
    revoked = Caller(server.address, None, credentials(successor, authority.client()))
    refusal(Code.UNAVAILABLE, revoked.fetch, key)


def test_the_password_of_redis(start_replica, redis, tmp_path):
    redis.run("CONFIG", "SET", "requirepass", "new")
    (tmp_path / "password").write_text("old")
    replica = start_replica("--redis-password-file", tmp_path / "password")
    assert replica.metric("redis_up") == 0
    (tmp_path / "password").write_text("new")
    replica.await_metric("redis_up", 1)
