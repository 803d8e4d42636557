"""Whatever breaks, a call ends in the right plan or in a clear error."""

import contextlib
import itertools
import os
import random
import re
import resource
import secrets
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from kfuse import Client
from tests.clients.client.replicas import GRAPH, Code, eventually, python_output
from tests.fleet.graphs import chain, plan_of
from tests.fleet.processes import IS_WHOLE, Caller, frozen, refusal


def plan_entry(key):
    return f"kfuse:1:plan/default/{key}"


def test_an_acknowledged_plan_outlives_kill_9(start_server):
    server = start_server("--workers", 2)
    choices = random.Random(0)
    variants = itertools.count()
    acknowledged = {}

    def compile_until_killed(address):
        caller = Caller(address)
        with caller.channel, pytest.raises(grpc.RpcError) as raised:
            while True:
                variant = next(variants)
                response = caller.compile(chain(variant // 50, variant=variant))
                acknowledged[response.key] = response.plan
        assert raised.value.code() == Code.UNAVAILABLE

    with ThreadPoolExecutor(4) as pool:
        for _ in range(100 if IS_WHOLE else 6):
            before = len(acknowledged)
            clients = [pool.submit(compile_until_killed, server.address) for _ in range(4)]
            eventually(lambda before=before: len(acknowledged) > before)
            time.sleep(choices.uniform(0, 0.3))
            server.kill()
            for client in clients:
                client.result()
            server.start()
    assert all(server.caller.fetch(key) == plan for key, plan in acknowledged.items())
    assert "are whole" in server.cli.text("cache", "verify", "--cache-dir", server.cache)
    print(f"{len(acknowledged)} plans")


def test_a_flipped_bit_in_sqlite(start_server):
    server = start_server()
    requests = [chain(0), chain(1)]
    plans = [server.caller.compile(request).plan for request in requests]
    server.kill()
    file = server.cache / "cache.sqlite3"
    with contextlib.closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    whole = file.read_bytes()
    in_cubins = [match.start() + 40 for match in re.finditer(b"\x7fELF", whole)]
    assert len(in_cubins) >= 2
    in_heads_of_pages = range(103, 7 * 4096, 4096)
    anywhere = random.Random(0).sample(range(len(whole)), 200 if IS_WHOLE else 0)
    for offset in (*in_cubins, *in_heads_of_pages, *anywhere):
        for left in server.cache.iterdir():
            left.unlink()
        file.write_bytes(whole[:offset] + bytes([whole[offset] ^ 4]) + whole[offset + 1 :])
        server.start()
        assert [server.caller.compile(request).plan for request in requests] == plans, offset
        server.kill()


def flip_a_bit(redis, entries):
    for entry in entries:
        redis.run("BITFIELD", entry, "INCRBY", "u1", 8000, 1)


def swap(redis, entries):
    for old, new in itertools.pairwise(("spare", *entries, "spare")):
        redis.run("RENAME", new, old)


def graft(redis, entries):
    """Keeps one entry's seal, and gives it the other's bytes."""
    script = """
        local a, b = unpack(redis.call('MGET', KEYS[1], KEYS[2]))
        redis.call('MSET', KEYS[1], a:sub(1, 33) .. b:sub(34), KEYS[2], b:sub(1, 33) .. a:sub(34))
    """
    redis.run("EVAL", script, 2, *entries)


def cut_short(redis, entries):
    for entry in entries:
        redis.run("SET", entry, "")


def change_type(redis, entries):
    for entry in entries:
        redis.run("DEL", entry)
        redis.run("LPUSH", entry, "x")


@pytest.mark.parametrize("spoil", [flip_a_bit, swap, graft, cut_short, change_type])
def test_an_entry_that_was_altered_in_redis(start_replica, redis, spoil):
    writer = start_replica()
    right = [writer.caller.compile(chain(k)) for k in range(2)]
    writer.kill()
    for kind in ("plan", "kernel"):
        spoil(redis, redis.entries(kind))

    reader = start_replica()
    refusal(Code.NOT_FOUND, reader.caller.fetch, right[0].key)
    for k in range(2):
        response = reader.caller.compile(chain(k))
        assert (response.plan, response.nvrtc_compiles) == (right[k].plan, 1)
    assert reader.metric("cache_failures_total", tier="redis") >= 4
    assert "warning cache tier redis: " in reader.log.read_text()
    assert start_replica().caller.fetch(right[1].key) == right[1].plan, "Redis is mended"


def test_an_entry_that_was_forged_with_another_key(start_replica, tmp_path):
    (tmp_path / "forger.key").write_text(secrets.token_hex(32))
    forged = start_replica("--fleet-key-file", tmp_path / "forger.key").caller.compile(chain(0))
    replica = start_replica()
    refusal(Code.NOT_FOUND, replica.caller.fetch, forged.key)
    assert replica.caller.compile(chain(0)).nvrtc_compiles == 1
    assert "forged, or sealed with another fleet key" in replica.log.read_text()


def another_build(server, folder):
    """Options that start a copy of this server's program, with another hash of its compiler."""
    process = Path(f"/proc/{server.process.pid}")
    ours = server.caller.capabilities().compiler_hash.encode()
    copy = folder / "kfuse-server"
    copy.write_bytes((process / "exe").read_bytes().replace(ours, ours[::-1]))
    copy.chmod(0o700)
    libraries = dict.fromkeys(re.findall(r" (/\S+)/\S+\.so", (process / "maps").read_text()))
    nvrtc = re.search(r"/\S+/libnvrtc\.so\S*", (process / "maps").read_text())[0]
    return {"executable": copy, "LD_LIBRARY_PATH": ":".join(libraries), "KFUSE_NVRTC": nvrtc}


def test_two_builds_on_one_redis(start_replica, redis, tmp_path):
    old = start_replica()
    new = start_replica(**another_build(old, tmp_path))
    hashes = [replica.caller.capabilities().compiler_hash for replica in (old, new)]
    assert hashes[0] != hashes[1]
    first, second = (replica.caller.compile(chain(0)) for replica in (old, new))
    assert not second.cache_hit
    assert redis.entries("plan") == sorted(map(plan_entry, {first.key, second.key}))
    assert plan_of(first).kernels == plan_of(second).kernels, "one source has one binary"

    error = refusal(Code.FAILED_PRECONDITION, new.caller.compile, chain(0, compiler_hash=hashes[0]))
    assert hashes[1] in error.details()
    for replica, pin in zip((old, new), hashes, strict=True):
        key = Client(replica.address).compile(GRAPH, "sm_90").summary()["key"]
        pinned = Client(f"ipv4:{old.address},{new.address}", compiler_hash=pin)
        assert {pinned.compile(GRAPH, "sm_90").summary()["key"] for _ in range(4)} == {key}


def test_a_disk_that_fails(start_server, right_plan):
    server = start_server()
    before = server.caller.compile(chain(0))
    size = max(file.stat().st_size for file in server.cache.iterdir())
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size + 1000, most))
    during = server.caller.compile(chain(1))
    assert during.plan == right_plan(chain(1))
    assert server.caller.fetch(during.key) == during.plan
    assert server.metric("cache_failures_total", tier="disk") > 0

    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (most, most))
    after = server.caller.compile(chain(2))
    server.restart()
    assert [server.caller.fetch(kept.key) for kept in (before, after)] == [before.plan, after.plan]
    assert server.caller.compile(chain(1)).plan == during.plan


def test_the_job_of_a_killed_worker_is_tried_again(start_server, right_plan):
    server = start_server()
    [worker] = server.workers()
    os.kill(worker, signal.SIGSTOP)
    victim = server.caller.begin(chain(0))
    server.await_metric("workers_busy", 1)
    bystander = server.caller.begin(chain(1))
    server.await_metric("jobs_waiting", 1)
    os.kill(worker, signal.SIGKILL)
    assert victim.result().plan == right_plan(chain(0))
    assert bystander.result().plan == right_plan(chain(1))
    assert server.metric("workers_lost_total") == 1


def test_when_every_worker_is_killed_pytorch_runs_the_graph(start_server):
    server = start_server()
    program = f"""
        import warnings, torch
        options = {{"device": "sim", "server": {server.address!r}}}
        x = torch.randn(8)
        with warnings.catch_warnings(record=True) as warned:
            y = torch.compile(lambda x: x.sin() + 1, backend="kfuse", options=options)(x)
        print(torch.equal(y, x.sin() + 1), *(warning.message for warning in warned))
    """
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(python_output, program)
        while not job.done():
            for worker in server.started_workers():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(worker, signal.SIGKILL)
            time.sleep(0.002)
    assert re.match("True .*a compile worker ended with signal 9", job.result())


def test_a_restart_of_redis(start_replica, redis, right_plan):
    replica = start_replica()
    before = replica.caller.compile(chain(0))
    redis.kill()
    latecomer = start_replica()
    during = replica.caller.compile(chain(1))
    assert during.plan == right_plan(chain(1))
    assert [server.metric("redis_up") for server in (replica, latecomer)] == [0, 0]

    redis.start()
    for server in (replica, latecomer):
        server.await_metric("redis_up", 1)
    assert replica.caller.compile(chain(0)).cache_hit
    for response in (before, during):
        eventually(lambda key=response.key: plan_entry(key) in redis.entries("plan"))
        assert latecomer.caller.fetch(response.key) == response.plan


def test_a_redis_that_hangs(start_replica, redis, right_plan):
    replica = start_replica("--redis-timeout", 0.5)
    replica.await_metric("redis_up", 1)
    with frozen(redis.process.pid):
        response = replica.caller.compile(chain(0, 1))
        assert response.plan == right_plan(chain(0, 1))
        assert replica.metric("redis_up") == 0
    eventually(lambda: redis.entries("plan") == [plan_entry(response.key)])


def test_a_redis_that_is_full(start_replica, redis, right_plan):
    replica = start_replica()
    redis.run("CONFIG", "SET", "maxmemory", 1)
    assert replica.caller.compile(chain(0)).plan == right_plan(chain(0))
    assert "OOM" in replica.log.read_text()
