"""The cache's folder and Redis, when they are full, gone, slow or shared."""

import fcntl
import os
import re
import shutil
import stat
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.clients.cli.programs import Cli
from tests.clients.client.replicas import ROOT, SOFTMAX, Code, eventually
from tests.fleet.graphs import chain, with_weights
from tests.fleet.network import slow_link
from tests.fleet.processes import refusal

MIB = 1 << 20


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 64 MiB at `folder`, for the commands that `wrapper` starts."""
    folder = tmp_path / "disk"
    folder.mkdir()
    script = 'mount -t tmpfs -o size=64m tmpfs "$0" && echo && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        ballast = Path(f"/proc/{holder.pid}/root{folder}/ballast")

        def fill():
            with ballast.open("ab", buffering=0) as file, pytest.raises(OSError, match="No space"):
                while True:
                    file.write(bytes(4096))

        wrapper = ["nsenter", f"--target={holder.pid}", "-U", "-m", "--preserve-credentials"]
        yield SimpleNamespace(folder=folder / "cache", wrapper=wrapper, fill=fill)


def test_on_a_full_disk_old_entries_make_room(start_server, small_disk):
    server = start_server("--cache-dir", small_disk.folder, wrapper=small_disk.wrapper)
    made = [server.caller.compile(with_weights(MIB, seed)) for seed in range(20)]
    small_disk.fill()
    made += [server.caller.compile(with_weights(MIB, seed)) for seed in range(20, 50)]
    assert server.metric("cache_failures_total", tier="disk") == 0
    small_disk.fill()
    server.restart()
    assert all(server.caller.fetch(kept.key) == kept.plan for kept in made[-5:])
    refusal(Code.NOT_FOUND, server.caller.fetch, made[0].key)


@pytest.mark.parametrize("is_running", [False, True])
def test_a_full_disk_can_be_pruned(start_server, small_disk, is_running):
    server = start_server("--cache-dir", small_disk.folder, wrapper=small_disk.wrapper)
    for seed in range(4):
        server.caller.compile(with_weights(6 * MIB, seed))
    if not is_running:
        server.process.terminate()
        server.process.wait()
    small_disk.fill()
    cli = Cli(small_disk.wrapper, KFUSE_CACHE_DIR=str(small_disk.folder))
    assert cli.text("cache", "prune", "--max-size", "7MiB").startswith("2 entries")
    assert "are whole" in cli.text("cache", "verify")
    size = [*small_disk.wrapper, "stat", "-c%s", small_disk.folder / "cache.sqlite3"]
    assert int(subprocess.check_output(size)) < 7 * MIB


def test_a_folder_that_is_removed_is_made_again(start_server):
    server = start_server()
    server.caller.compile(chain(0))
    shutil.rmtree(server.cache)
    made = server.caller.compile(chain(1))
    assert server.restart().caller.fetch(made.key) == made.plan


def test_a_commit_waits_for_the_folders_lock(start_server):
    """That keeps it apart from another process's checkpoint, which SQLite 3.40 does not."""
    server = start_server()
    folder = os.open(server.cache, os.O_DIRECTORY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    log = server.cache / "cache.sqlite3-wal"
    before = log.read_bytes()
    call = server.caller.begin(chain(0))
    server.await_metric("nvrtc_compiles_total", 1)
    time.sleep(0.3)  # For a commit that would not wait.
    assert log.read_bytes() == before
    os.close(folder)
    assert call.result().plan
    assert log.read_bytes() != before


def test_only_the_user_can_read_a_cache_or_a_bundle(start_server, fleet_key, tmp_path):
    lax = ["sh", "-c", 'umask 022 && exec "$@"', "-"]
    server = start_server(wrapper=lax)
    server.caller.compile(chain(0))
    bundle = tmp_path / "bundle"
    bundle.touch(0o644)
    flags = ["--cache-dir", server.cache, "--fleet-key-file", fleet_key]
    Cli(lax).text("cache", "export", bundle, *flags)
    files = (bundle, *server.cache.iterdir())
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}


def test_a_folder_keeps_its_cap(start_server, fleet_key, tmp_path):
    server = start_server("--cache-size", "50GiB")
    cli = Cli(KFUSE_CACHE_DIR=str(server.cache), KFUSE_FLEET_KEY_FILE=str(fleet_key))
    assert cli.json("compile", SOFTMAX)["cache"] == "miss"  # By a private server.
    assert f"of {50 << 30} bytes" in cli.text("cache", "stats")

    cli.text("cache", "export", tmp_path / "bundle")
    cli.environment |= {"KFUSE_CACHE_DIR": str(tmp_path / "image"), "KFUSE_CACHE_SIZE": "9GiB"}
    cli.text("cache", "import", tmp_path / "bundle")
    assert f"of {9 << 30} bytes" in cli.text("cache", "stats")


def check_is_given_up(replica, redis):
    large = replica.caller.compile(with_weights(16 * MIB))
    small = replica.caller.compile(chain(0))
    # A hit has its entry written back if Redis lacks it.
    redis.run("FLUSHALL")
    for made in (large, small):
        assert replica.caller.fetch(made.key) == made.plan
    eventually(lambda: redis.entries("plan") == [f"kfuse:1:plan/default/{small.key}"])
    log = replica.log.read_text()
    assert log.count("gave up the entry") == replica.metric("cache_failures_total") == 1
    assert "Redis is down" not in log


def test_an_entry_over_redis_limit_is_given_up(start_replica, redis):
    redis.run("CONFIG", "SET", "proto-max-bulk-len", "1mb")
    check_is_given_up(start_replica(), redis)


def test_an_entry_too_large_for_the_link_is_given_up(start_server, redis, fleet_key):
    with slow_link(redis.port, up=1e6) as port:
        flags = ["--redis", f"redis://127.0.0.1:{port}", "--fleet-key-file", fleet_key]
        check_is_given_up(start_server(*flags, "--redis-timeout", 2), redis)


def test_the_documented_acl_is_enough(start_server, redis, fleet_key):
    manual = (ROOT / "docs" / "server.md").read_text()
    redis.run(*re.search(r"ACL SETUSER kfuse .*", manual)[0].split())
    url = f"redis://kfuse:PASSWORD@127.0.0.1:{redis.port}/3"
    flags = ["--redis", url, "--fleet-key-file", fleet_key, "--redis-timeout", 60]
    first, second = start_server(*flags), start_server(*flags)
    key = first.caller.compile(chain(0)).key
    assert second.caller.compile(chain(0)).cache_hit
    assert second.caller.purge(key)
    refusal(Code.NOT_FOUND, first.caller.fetch, key)
    assert not redis.run("ACL", "LOG")
