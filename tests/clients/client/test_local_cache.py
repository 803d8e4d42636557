"""The plans that a client keeps on its own disk."""

import contextlib
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from kfuse import Client, Graph
from tests.clients.cli.programs import Cli
from tests.clients.client.replicas import GRAPH, SOFTMAX, Code, alter_plan, error_of, python_output

pytestmark = pytest.mark.usefixtures("local_cache")


def query(folder, sql):
    with contextlib.closing(sqlite3.connect(folder / "cache.sqlite3")) as database, database:
        return database.execute(sql).fetchall()


def compiles(replica):
    return sum(call.method == "Compile" for call in replica.calls)


def compile_twice(replica):
    """How many of two equal requests reach the server."""
    replica.calls.clear()
    keys = {Client(replica.address).compile(GRAPH, "sm_90").summary()["key"] for _ in range(2)}
    assert len(keys) == 1
    return compiles(replica)


def test_a_warm_restart_needs_no_server(start_replica, tmp_path, local_cache):
    replica = start_replica()
    cli = Cli(KFUSE_SERVER=replica.address, KFUSE_TOKEN="s3cret")
    cold = cli.json("compile", SOFTMAX, "-o", tmp_path / "cold")
    replica.stop()
    warm = cli.json("compile", SOFTMAX, "-o", tmp_path / "warm")
    assert warm == cold | {"cache": "hit", "nvrtc_compiles": 0}
    assert (tmp_path / "warm").read_bytes() == (tmp_path / "cold").read_bytes()
    keys = query(local_cache, "SELECT key FROM entries ORDER BY key")
    assert [key.partition(b"/")[0] for (key,) in keys] == [b"request", b"server"]
    assert not any(b"s3cret" in file.read_bytes() for file in local_cache.iterdir())


def test_an_entry_serves_one_request_server_and_token(start_replica):
    replica, other = start_replica(), start_replica()
    pin = Client(replica.address).capabilities()["compiler_hash"]
    for _ in range(2):
        Client(replica.address).compile(GRAPH, "sm_90")
        Client(replica.address).compile(GRAPH, "sm_80")
        Client(replica.address).compile(GRAPH, "sm_90", cuda_version="99.0")
        Client(replica.address, token="a").compile(GRAPH, "sm_90")
        Client(replica.address, token="b").compile(GRAPH, "sm_90")
        Client(replica.address, compiler_hash=pin).compile(GRAPH, "sm_90")
        Client(other.address).compile(GRAPH, "sm_90")
    assert (compiles(replica), compiles(other)) == (6, 1)


def test_the_order_of_a_map_is_no_part_of_the_key(start_replica):
    replica, message = start_replica(), json.loads(SOFTMAX.read_text())
    attributes = [("alpha", {"real": 0.5}), ("beta", {"real": 0.25})]
    for order in (attributes, attributes[::-1]) * 4:
        message["nodes"][1] |= {"op": "onnx.HardSigmoid", "attributes": dict(order)}
        Client(replica.address).compile(Graph(message), "sm_90")
    assert compiles(replica) == 1


def test_it_can_be_turned_off(start_replica, monkeypatch, local_cache):
    monkeypatch.setenv("KFUSE_LOCAL_CACHE", "0")
    assert compile_twice(start_replica()) == 2
    assert not local_cache.exists()


def test_the_private_server_has_none(local_cache):
    Cli().json("compile", SOFTMAX)
    kinds = {key.partition(b"/")[0] for (key,) in query(local_cache, "SELECT key FROM entries")}
    assert b"plan" in kinds
    assert b"request" not in kinds


def test_a_refused_plan_is_not_kept(start_replica):
    replica = start_replica(alter_plan(lambda plan: plan.ClearField("key")))
    error_of(Code.DATA_LOSS, Client(replica.address).compile, GRAPH, "sm_90")
    assert compile_twice(replica) == 1


def test_damage_costs_one_call(start_replica, local_cache):
    replica = start_replica()
    assert compile_twice(replica) == 1
    query(local_cache, "UPDATE contents SET bytes = substr(bytes, 2)")
    assert compile_twice(replica) == 1
    (local_cache / "cache.sqlite3").write_bytes(b"no database" * 1000)
    assert compile_twice(replica) == 1


def test_a_folder_that_others_can_write_is_not_read(start_replica, local_cache):
    replica = start_replica()
    assert compile_twice(replica) == 1
    local_cache.chmod(0o777)
    assert compile_twice(replica) == 2


def test_a_full_disk_loses_only_the_cache(start_replica):
    replica = start_replica()
    program = f"""
        import resource, kfuse
        graph = kfuse.Model({str(SOFTMAX)!r}).graph
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        for _ in range(2):
            print(kfuse.Client().compile(graph, "sm_90").summary()["arch"])
    """
    assert python_output(program, KFUSE_SERVER=replica.address) == "sm_90\nsm_90\n"
    assert compiles(replica) == 2


def test_processes_share_it(start_replica):
    replica = start_replica()
    cli = Cli(KFUSE_SERVER=replica.address)

    def key_for(rank):
        return cli.json("compile", SOFTMAX, "--arch", ("80", "90")[rank % 2])["key"]

    with ThreadPoolExecutor(8) as pool:
        cold = list(pool.map(key_for, range(8)))
        replica.stop()
        assert list(pool.map(key_for, range(8))) == cold


def test_a_forked_child_gets_hits(start_replica):
    program = f"""
        import os, sys, kfuse
        graph, client = kfuse.Model({str(SOFTMAX)!r}).graph, kfuse.Client()
        client.compile(graph, "sm_90")
        if os.fork() == 0:
            print(client.compile(graph, "sm_90").summary()["cache"])
            sys.exit()
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert python_output(program, KFUSE_SERVER=start_replica().address) == "hit\n"
