"""The Dockerfile, the compose file and the Kubernetes manifests."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest
import yaml

from tests.deploy.files import DEPLOY, ROOT, check_command, tool

IMAGE = f"rankwatch:{version('rankwatch')}"
COMPONENTS = [[], ["gpus"], ["root"], ["gpus", "root"]]


def build(folder):
    return {item["kind"]: item for item in yaml.safe_load_all(tool("kustomize", "build", folder))}


def build_with(tmp_path, name, components):
    """Switches components on as a user does."""
    folder = shutil.copytree(DEPLOY / "kubernetes", tmp_path / "kubernetes") / name
    text = (folder / "kustomization.yaml").read_text()
    for component in components:
        line = f"  - ../components/{component}"
        assert f"#{line}" in text
        text = text.replace("components: []", "components:").replace(f"#{line}", line)
    (folder / "kustomization.yaml").write_text(text)
    return build(folder)


def ray_pods(tmp_path, *components):
    spec = build_with(tmp_path, "ray", components)["RayCluster"]["spec"]
    return [
        group["template"]["spec"] for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"])
    ]


def check_container(container, volumes):
    assert container["image"] == IMAGE
    assert container["securityContext"]["capabilities"]["drop"] == ["ALL"]
    assert {mount["name"] for mount in container["volumeMounts"]} <= set(volumes)
    return check_command(container["args"], [variable["name"] for variable in container["env"]])


def check_privilege(pod, agent, components):
    """The kubelet refuses to start root under runAsNonRoot."""
    context, is_root = pod["securityContext"] | agent["securityContext"], "root" in components
    assert ("add" in context["capabilities"], context["runAsUser"] == 0) == (is_root, is_root)
    assert context["runAsNonRoot"] != is_root


def test_the_servers_ports_agree():
    items = build(DEPLOY / "kubernetes/server")
    spec = items["StatefulSet"]["spec"]
    pod = spec["template"]["spec"]
    claims = [claim["metadata"] for claim in spec["volumeClaimTemplates"]]
    (server,) = pod["containers"]
    flags = check_container(server, [volume["name"] for volume in (*pod["volumes"], *claims)])
    ports = {"grpc": int(flags["listen"].rpartition(":")[2]), "https": int(flags["http_port"])}
    assert {port["name"]: port["containerPort"] for port in server["ports"]} == ports
    assert {port["name"]: port["port"] for port in items["Service"]["spec"]["ports"]} == ports
    assert items["Service"]["spec"]["selector"] == spec["template"]["metadata"]["labels"]


@pytest.mark.parametrize("components", COMPONENTS, ids=str)
def test_each_ray_pod_has_an_agent_in_a_container_of_its_own(components, tmp_path):
    pods = ray_pods(tmp_path, *components)
    for pod in pods:
        ray, agent = pod["containers"]
        flags = check_container(agent, [volume["name"] for volume in pod["volumes"]])
        assert flags["address"] == "rankwatch:7465"
        assert pod["shareProcessNamespace"]
        assert agent["resources"]["requests"]["memory"] == agent["resources"]["limits"]["memory"]
        assert {"name": "ray-tmp", "mountPath": "/tmp/ray"} in ray["volumeMounts"]
        check_privilege(pod, agent, components)
    worker = json.dumps(pods[1])
    assert ("NVIDIA_VISIBLE_DEVICES" in worker) == ("gpus" in components)


@pytest.mark.parametrize("components", COMPONENTS, ids=str)
def test_or_each_host_has_one_for_all_its_pods(components, tmp_path):
    spec = build_with(tmp_path / "agents", "agents", components)["DaemonSet"]["spec"]
    pod = spec["template"]["spec"]
    (agent,) = pod["containers"]
    flags = check_container(agent, [volume["name"] for volume in pod["volumes"]])
    assert (flags["address"], pod["hostPID"]) == ("rankwatch:7465", True)
    assert spec["selector"]["matchLabels"] == spec["template"]["metadata"]["labels"]
    assert ("NVIDIA_VISIBLE_DEVICES" in json.dumps(agent)) == ("gpus" in components)
    assert "hostPath" not in json.dumps(pod)
    check_privilege(pod, agent, components)
    for ray_pod in ray_pods(tmp_path, *components, "no-sidecars"):
        (ray,) = ray_pod["containers"]
        assert [m["name"] for m in ray["volumeMounts"]] == [v["name"] for v in ray_pod["volumes"]]
        assert ray_pod["securityContext"] == pod["securityContext"]


def test_compose(tmp_path):
    variables = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "RAY_AUTH_TOKEN": "test"}
    arguments = "--file", DEPLOY / "docker/compose.yaml", "config", "--format", "json"
    services = json.loads(tool("docker-compose", *arguments, env=variables))["services"]
    for name in "server", "agent":
        assert services[name]["image"] == IMAGE
        check_command(services[name]["command"], services[name]["environment"])
    assert {port["host_ip"] for port in services["server"]["ports"]} == {"127.0.0.1"}
    assert services["agent"]["pid"] == services["ray"]["pid"] == "service:pids"
    assert services["server"]["build"]["context"] == str(ROOT)


def test_what_the_dockerfile_copies_builds_the_package(tmp_path):
    text = (DEPLOY / "docker/Dockerfile").read_text()
    allowed = (DEPLOY / "docker/Dockerfile.dockerignore").read_text().split()
    for line in re.findall(r"^COPY (?!--from)(.*) \S+$", text, re.M):
        for name in line.split():
            assert f"!{name}" in allowed
            copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
            copy(ROOT / name, tmp_path / name)
    command = [sys.executable, "-m", "hatchling", "build", "--target", "wheel"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert len(list(tmp_path.glob("dist/rankwatch-*.whl"))) == 1
