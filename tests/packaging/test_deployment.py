"""Holds the files in docker/ to the server's flags, to each other and to their manual."""

import re
import subprocess
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

from tests.clients.cli.programs import Cli, Server, program
from tests.clients.client.replicas import SOFTMAX, eventually
from tests.fleet.processes import free_port

DOCKER = Path(__file__).parents[2] / "docker"


class Setup(NamedTuple):
    settings: dict
    seconds_to_drain: float
    redis_command: list


def from_compose(name):
    services = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]
    replica, redis = services[name], services["redis"]
    for service in (replica, redis):
        assert set(re.findall(r"/run/secrets/([\w.-]+)", str(service))) == set(service["secrets"])
    command = [word.replace("$$", "$") for word in redis["command"]]
    return Setup(replica["environment"], int(replica["stop_grace_period"][:-1]), command)


def kubernetes(kind, name):
    files = yaml.safe_load((DOCKER / "kubernetes/kustomization.yaml").read_text())["resources"]
    texts = ((DOCKER / "kubernetes" / file).read_text() for file in files)
    objects = (each for text in texts for each in yaml.safe_load_all(text))
    (found,) = (
        each for each in objects if (each["kind"], each["metadata"]["name"]) == (kind, name)
    )
    return found["spec"]


def from_kubernetes():
    pod, redis = (kubernetes("Deployment", n)["template"]["spec"] for n in ("kfuse", "kfuse-redis"))
    (container,) = pod["containers"]
    _, lingering = container["lifecycle"]["preStop"]["exec"]["command"]
    return Setup(
        {variable["name"]: variable["value"] for variable in container["env"]},
        pod["terminationGracePeriodSeconds"] - int(lingering),
        redis["containers"][0]["command"],
    )


each_setup = pytest.mark.parametrize(
    "setup",
    [from_compose("replica-1"), from_compose("replica-2"), from_kubernetes()],
    ids=["compose-1", "compose-2", "kubernetes"],
)


# The server ignores a variable that it does not know, so a renamed flag would go unnoticed.
@pytest.mark.parametrize("name", ["Dockerfile", "compose.yaml", "kubernetes/server.yaml"])
def test_the_server_reads_every_variable(name):
    usage = subprocess.check_output([program("kfuse-server"), "--help"], text=True)
    used = set(re.findall(r"(?<!-D)KFUSE_\w+", (DOCKER / name).read_text()))
    assert used
    assert used <= set(re.findall(r"Env:(\w+)", usage))


@each_setup
def test_a_replica_has_the_time_to_drain(setup):
    assert float(setup.settings["KFUSE_DRAIN_TIMEOUT"]) < setup.seconds_to_drain


@each_setup
def test_with_the_manuals_secrets_every_link_has_tls(setup, tmp_path, request):
    secrets, port = tmp_path / "docker/secrets", free_port()

    def on_this_host(text):
        text = re.sub("/run/secrets|/etc/kfuse", str(secrets), text).replace("6379", str(port))
        return re.sub(r"(DNS:|rediss://)(kfuse-)?redis", r"\1localhost", text)

    manual = (DOCKER.parent / "docs/deployment.md").read_text()
    steps = textwrap.dedent(re.search(r"^    mkdir -m 700.*?\n\n", manual, re.M | re.S)[0])
    secrets.parent.mkdir()
    subprocess.run(["sh", "-ec", on_this_host(steps)], cwd=tmp_path, check=True)
    *shell, script = map(on_this_host, setup.redis_command)
    redis = subprocess.Popen([*shell, f"{script} --bind 127.0.0.1"], cwd=tmp_path)
    request.addfinalizer(redis.wait)
    request.addfinalizer(redis.kill)

    settings = {name: on_this_host(value) for name, value in setup.settings.items()}
    with Server(tmp_path / "server", **settings) as server:
        eventually(lambda: "Redis is up" in server.log.read_text())
        token = (secrets / "tokens").read_text().split()[1]
        cli = Cli(KFUSE_TOKEN=token, KFUSE_TLS_CA=str(secrets / "tls.crt"))
        assert cli.json("compile", SOFTMAX, "--server", server.address)["nvrtc_compiles"] == 1


@pytest.mark.parametrize("name", ["kfuse", "kfuse-redis"])
def test_the_network_policy_names_who_may_reach_each_port(name):
    pod, policy = kubernetes("Deployment", name)["template"], kubernetes("NetworkPolicy", name)
    assert policy["podSelector"]["matchLabels"] == pod["metadata"]["labels"]
    served = {port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
    assert {port["port"] for rule in policy["ingress"] for port in rule["ports"]} == served
    assert all(rule["from"] for rule in policy["ingress"])
