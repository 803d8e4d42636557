"""Deadlines, retries, balancing, and what a client makes of the answers."""

import contextlib
import threading

import pytest

from kfuse import Client, Error
from tests.clients.cli.programs import Cli
from tests.clients.client.replicas import (
    GRAPH,
    ROOT,
    SOFTMAX,
    Code,
    alter_plan,
    error_of,
    eventually,
    fail,
    hold,
    python_output,
)


def key_from(client):
    return client.compile(GRAPH, "sm_90").summary()["key"]


@pytest.mark.parametrize(
    "script",
    [
        [fail(Code.UNAVAILABLE)] * 2,
        [fail(Code.CANCELLED)],
        [fail(Code.RESOURCE_EXHAUSTED, 1)] * 2,
        [fail(Code.FAILED_PRECONDITION, 1)] * 7,
    ],
    ids=["stopping", "cancelled", "busy", "another build"],
)
def test_a_passing_failure_is_retried(start_replica, script):
    replica = start_replica(*script)
    assert len(key_from(Client(replica.address))) == 64
    assert [call.request for call in replica.calls] == [replica.calls[0].request] * (
        len(script) + 1
    )


@pytest.mark.parametrize(
    ("code", "pushback"),
    [
        (Code.INVALID_ARGUMENT, None),
        (Code.RESOURCE_EXHAUSTED, None),
        (Code.UNAUTHENTICATED, None),
        (Code.INTERNAL, None),
        (Code.UNAVAILABLE, -1),
        (Code.RESOURCE_EXHAUSTED, "soon"),
    ],
)
def test_a_lasting_failure_is_not(start_replica, code, pushback):
    replica = start_replica(fail(code, pushback))
    assert error_of(code, key_from, Client(replica.address)) == "as scripted"
    assert len(replica.calls) == 1


@pytest.mark.parametrize(
    ("code", "pushback", "tries"), [(Code.FAILED_PRECONDITION, 0, 16), (Code.UNAVAILABLE, None, 6)]
)
def test_retries_end_and_are_not_repeated(start_replica, code, pushback, tries):
    replica = start_replica(*[fail(code, pushback)] * 100)
    for later_calls in range(3):
        error_of(code, key_from, Client(replica.address))
        assert len(replica.calls) == tries + later_calls


def test_a_queue_that_stays_full_costs_one_deadline(start_replica):
    replica = start_replica(
        fail(Code.RESOURCE_EXHAUSTED, 10**6), *[fail(Code.RESOURCE_EXHAUSTED, 1)] * 2
    )
    client = Client(replica.address)
    for _ in range(3):
        assert "stays busy: as scripted" in error_of(Code.DEADLINE_EXCEEDED, key_from, client)
    key_from(client)
    replica.script = [fail(Code.RESOURCE_EXHAUSTED, 1)]
    key_from(client)
    assert len(replica.calls) == 6


def test_calls_go_round_the_replicas_and_outlive_one(start_replica):
    replicas = [start_replica(), start_replica()]
    client = Client("ipv4:" + ",".join(replica.address for replica in replicas))
    eventually(lambda: client.capabilities() and all(replica.calls for replica in replicas))
    for replica in replicas:
        replica.calls.clear()
    keys = {key_from(client) for _ in range(6)}
    assert [len(replica.calls) for replica in replicas] == [3, 3]
    replicas[0].stop()
    assert {key_from(client) for _ in range(4)} == keys
    assert len(replicas[1].calls) == 7


def test_a_declined_call_moves_on_to_another_replica(start_replica):
    other, pinned = start_replica(*[fail(Code.FAILED_PRECONDITION, 0)] * 100), start_replica()
    client = Client(f"ipv4:{other.address},{pinned.address}")
    eventually(lambda: key_from(client) and other.calls)


def test_a_name_is_resolved(start_replica):
    assert key_from(Client(f"dns:///localhost:{start_replica().port}"))


def test_a_silent_server_costs_one_deadline_and_is_used_once_it_answers(start_replica):
    release = threading.Event()
    replica = start_replica(*[hold(release)] * 100)
    message = error_of(Code.DEADLINE_EXCEEDED, key_from, Client(replica.address, timeout=1))
    assert replica.address in message

    patient = Client(replica.address, timeout=10**5)
    for arch in ("sm_80", "sm_86"):
        assert "an earlier call timed out" in error_of(
            Code.UNAVAILABLE, patient.compile, GRAPH, arch
        )
    eventually(lambda: len(replica.calls) > 1)
    assert {call.request.arch for call in replica.calls} == {"sm_90"}

    def succeeds():
        with contextlib.suppress(Error):
            return key_from(patient)

    release.set()
    eventually(succeeds)


def test_a_process_forks_and_exits_with_calls_in_progress(start_replica):
    repeated, awaited = (start_replica(*[hold(threading.Event())] * 100) for _ in range(2))
    program = f"""
        import os, sys, threading, kfuse

        def code_of(client):
            try:
                client.capabilities()
            except kfuse.Error as error:
                return error.code

        patient = kfuse.Client({awaited.address!r}, timeout=10**5)
        threading.Thread(target=code_of, args=(patient,), daemon=True).start()
        print(code_of(kfuse.Client({repeated.address!r}, timeout=1)), flush=True)
        if os.fork() == 0:
            sys.exit(code_of(patient))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert python_output(program) == "4\n9\n"
    assert len(awaited.calls) == 1


def test_ctrl_c_ends_the_wait_for_a_plan(start_replica):
    replica = start_replica(hold(threading.Event()))
    program = f"""
        import signal, kfuse

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.alarm(1)
        try:
            kfuse.Client({replica.address!r}, timeout=10**5).fetch("0" * 64)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert python_output(program) == "interrupted\n"


def test_a_plan_may_pass_grpcs_usual_4_mib(start_replica, tmp_path):
    def edit(plan):
        plan.kernels[0].source += " " * 2**23

    Client(start_replica(alter_plan(edit)).address).compile(GRAPH, "sm_90").save(tmp_path / "plan")
    assert (tmp_path / "plan").stat().st_size > 2**23


def test_a_plan_that_contradicts_itself_is_refused(start_replica, tmp_path):
    def edit(plan):
        plan.outputs[0] = 99

    replica = start_replica(alter_plan(edit))
    message = Cli().error("compile", SOFTMAX, "--server", replica.address, "-o", tmp_path / "plan")
    assert "the server's answer" in message
    assert "there is no buffer 99" in message
    assert not (tmp_path / "plan").exists()


def test_a_plan_is_that_of_its_key(start_replica):
    def edit(plan):
        plan.key = "0" * 64

    replica = start_replica()
    client = Client(replica.address)
    key = key_from(client)
    assert client.fetch(key).summary()["key"] == key
    replica.script = [alter_plan(edit)] * 2
    assert key in error_of(Code.DATA_LOSS, client.fetch, key)
    assert key in error_of(Code.DATA_LOSS, key_from, client)


def test_a_request_names_the_version_of_the_driver(start_replica):
    replica = start_replica(*[fail(Code.INTERNAL)] * 100)
    variables = {
        "KFUSE_SERVER": replica.address,
        "LD_LIBRARY_PATH": str(ROOT / "build/release/virtual-gpu"),
    }
    cli = Cli(**variables)
    cli.error("compile", SOFTMAX)
    cli.error("compile", SOFTMAX, "--cuda-version", "12.4")
    for flags in (["--device", "sim"], [], ["--cuda-version", "12.6"]):
        cli.error("run", SOFTMAX, "--symbol", "rows=1", *flags)
    program = f"""
        import contextlib, kfuse
        with contextlib.suppress(kfuse.Error):
            kfuse.Model({str(SOFTMAX)!r}).plan
    """
    python_output(program, **variables)
    error_of(Code.INTERNAL, Client(replica.address).compile, GRAPH, "sm_90", cuda_version="12.8")
    versions = [call.request.cuda_version for call in replica.calls]
    assert versions == ["", "12.4", "", "99.0", "12.6", "99.0", "12.8"]
