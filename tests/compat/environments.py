"""Virtual environments that pip really fills, from the wheel or from git."""

import hashlib
import importlib.metadata
import json
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.waiting import program

ROOT = Path(__file__).parents[2]
KEPT = ROOT / ".tools" / "compat"
TORCH = "torch==2.13.0"
OLDEST_PYTHON = "3.10"


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class Environment:
    def __init__(self, folder):
        self.folder = folder
        self.python = folder / "bin/python"
        self.rankwatch = folder / "bin/rankwatch"

    @classmethod
    def make(cls, folder, python=sys.executable):
        run(python, "-m", "venv", "--clear", "--without-pip", folder)
        return cls(folder)

    @property
    def packages(self):
        return next(self.folder.glob("lib/*/site-packages"))

    def install(self, *arguments):
        self._pip("install", "--quiet", *arguments)

    def versions(self):
        listed = json.loads(self._pip("list", "--format", "json"))
        return {each["name"].lower(): each["version"] for each in listed}

    def borrow(self, folder):
        (self.packages / "borrowed.pth").write_text(str(folder))

    def _pip(self, *arguments):
        return run(sys.executable, "-m", "pip", "--python", self.python, *arguments)


def requirements_of(wheel):
    (metadata,) = importlib.metadata.distributions(path=[str(wheel)])
    return metadata.requires


def with_ray(wheel, version, extras):
    """The wheel beside that Ray and torch. What they depend on is kept for the next run."""
    environment = Environment(KEPT / f"ray-{version}")
    torch = importlib.metadata.distribution("torch")
    recipe = [requirements_of(wheel), sys.version, torch.locate_file(""), TORCH]
    stamp = environment.folder / hashlib.sha256(repr(recipe).encode()).hexdigest()
    if not stamp.exists():
        Environment.make(environment.folder)
        environment.borrow(_alone(torch, environment.folder / "torch"))
        environment.install(f"{wheel}[{extras}]", f"ray[default,train]=={version}", TORCH)
        stamp.touch()
    environment.install("--no-deps", "--force-reinstall", wheel)
    return environment


def oldest_python():
    name = f"python{OLDEST_PYTHON}"
    found = shutil.which(name)
    # pyenv leaves a command of that name which fails.
    if found and subprocess.run([found, "-V"], capture_output=True).returncode == 0:
        return found
    prefix = KEPT / name
    if not (prefix / "bin" / name).exists():
        create = ["create", "--yes", "--prefix", prefix, "--channel", "conda-forge"]
        run(program("micromamba"), *create, f"python={OLDEST_PYTHON}")
    return prefix / "bin" / name


def _alone(distribution, folder):
    """Links to one installed package, so that nothing beside it hides a missing dependency."""
    folder.mkdir()
    for name in {file.parts[0] for file in distribution.files} - {".."}:
        (folder / name).symlink_to(distribution.locate_file(name))
    return folder
