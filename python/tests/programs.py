"""Builds and runs C and CUDA programs against the bundle inside the package."""

import os
import socket
import subprocess
from pathlib import Path

TESTS = Path(__file__).parent
EXAMPLES = TESTS.parents[1] / "examples/c"
BUNDLE = TESTS.parent / "src/ep4j/_bundle"

WARNINGS = ["-Wall", "-Wextra", "-Werror"]
INCLUDE = f"-I{BUNDLE}/include"
LINK = [f"-L{BUNDLE}/lib", "-lep4j", f"-Wl,-rpath={BUNDLE}/lib"]

# Ranks that are threads share the GPU, so no rank's launch may queue behind another's kernel, or load a module.
ENVIRONMENT = {**os.environ, "CUDA_MODULE_LOADING": "EAGER", "CUDA_DEVICE_MAX_CONNECTIONS": "32"}


def start_and_wait(command, **environment):
    return subprocess.run(
        ["timeout", "--kill-after=5", "90", *map(str, command)],
        env=ENVIRONMENT | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def run(command, **environment):
    """Returns a command's output, and fails the test with that output unless the command succeeds."""
    result = start_and_wait(command, **environment)
    assert result.returncode == 0, f"{command} ended with {result.returncode}:\n{result.stdout}"
    return result.stdout


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"
