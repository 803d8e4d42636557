"""How clients find the replicas behind one name, also while those are replaced."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import yaml

from kfuse import Client
from tests.clients.cli.programs import Cli
from tests.clients.client.replicas import GRAPH, ROOT, SOFTMAX
from tests.fleet.network import name_server
from tests.fleet.processes import IS_WHOLE, free_port

STALE_SECONDS = 30
# Even so, the name stays stale for longer than a client's retries last.
PACE = 1 if IS_WHOLE else 1 / 5


def test_short_lived_clients_spread_over_the_replicas(start_server):
    port, hosts = free_port(), ["127.0.0.2", "127.0.0.3", "127.0.0.4"]
    replicas = [start_server("--listen", f"{host}:{port}") for host in hosts]
    with name_server(lambda: hosts) as dns:
        cli = Cli(KFUSE_SERVER=f"dns://127.0.0.1:{dns}/kfuse.test:{port}")
        for _ in range(90):
            cli.json("compile", SOFTMAX)
    counts = [replica.log.read_text().count("compile key=") for replica in replicas]
    assert min(counts) >= 10, counts


def test_a_rolling_update_drops_no_call(start_replica):
    """Replaces two pods as Kubernetes would by the shipped manifest, under a name that lags."""
    objects = yaml.safe_load_all((ROOT / "docker/kubernetes/server.yaml").read_text())
    (deployment,) = (each["spec"] for each in objects if each["kind"] == "Deployment")
    assert deployment["strategy"]["rollingUpdate"] == {"maxSurge": 1, "maxUnavailable": 0}
    (container,) = deployment["template"]["spec"]["containers"]
    _, lingering = container["lifecycle"]["preStop"]["exec"]["command"]

    port, hosts = free_port(), (f"127.0.0.{k}" for k in itertools.count(2))
    pods = {
        host: start_replica("--listen", f"{host}:{port}") for host in itertools.islice(hosts, 2)
    }
    endpoints = [(float("-inf"), list(pods))]
    is_done = threading.Event()

    def stale_endpoints():
        then = time.monotonic() - STALE_SECONDS * PACE
        return [ready for since, ready in endpoints if since <= then][-1]

    def call_until_done(make_client):
        while not is_done.wait(0.05):
            make_client().compile(GRAPH, "sm_90")

    def terminate(pod):
        time.sleep(float(lingering) * PACE)
        pod.process.terminate()
        assert pod.process.wait(60) == 0

    with name_server(stale_endpoints) as dns, ThreadPoolExecutor(4) as pool:
        address = f"dns://127.0.0.1:{dns}/kfuse.test:{port}"
        lasting = Client(address)
        jobs = [pool.submit(call_until_done, m) for m in (lambda: lasting, lambda: Client(address))]
        try:
            endings = []
            for old in list(pods):
                new = next(hosts)
                pods[new] = start_replica("--listen", f"{new}:{port}")
                endpoints.append((time.monotonic(), list(pods)))
                time.sleep(deployment["minReadySeconds"] * PACE)
                endings.append(pool.submit(terminate, pods.pop(old)))
                endpoints.append((time.monotonic(), list(pods)))
            for ending in endings:
                ending.result()
            lasting.compile(GRAPH, "sm_90")
        finally:
            is_done.set()
        for job in jobs:
            job.result()
    assert all(pod.metric("plans_total") > 0 for pod in pods.values())
