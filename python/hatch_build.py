"""Builds the wheel's bundle: libep4j.so, the jars, a Java runtime and the ep command."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NoReturn
from xml.etree import ElementTree

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

REPOSITORY = Path(__file__).resolve().parent.parent


def fail(problem: str) -> NoReturn:
    """Ends the build with a message, which a traceback would bury."""
    raise SystemExit(f"cannot build ep4j: {problem}")


def project_version() -> str:
    """Returns the POM's version, as Python spells it."""
    pom = REPOSITORY / "pom.xml"
    if not pom.is_file():
        fail(f"{pom} is missing. The package builds only inside a whole copy of ep4j's repository")
    return ElementTree.parse(pom).findtext("{*}version", "").replace("-SNAPSHOT", ".dev0")


def require_build_tools() -> None:
    if sys.platform != "linux":
        fail(f"it runs only on Linux, and this is {sys.platform}")
    jdk = os.path.join(os.environ["JAVA_HOME"], "bin") if os.environ.get("JAVA_HOME") else ""
    tools = {
        os.path.join(jdk, "javac"): "a JDK 17 or later",
        "mvn": "Maven",
        os.environ.get("CXX") or "g++": "a C++ compiler",
        "strip": "binutils",
        "bash": "bash",
    }
    missing = [f"{package} ({tool})" for tool, package in tools.items() if not shutil.which(tool)]
    if missing:
        fail(
            f"these build tools are missing: {', '.join(missing)}. "
            "Install them, or install a wheel that was built on another machine, which needs none of them"
        )


class BundleHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if self.target_name != "wheel":
            fail("a source distribution would lack the Java code. Build a wheel, as with `pip wheel --no-deps`")
        require_build_tools()
        # The package calls libep4j.so through ctypes, so it depends on the processor but not on Python's ABI.
        build_data["tag"] = f"py3-none-linux_{platform.machine()}"
        build_data["pure_python"] = False
        # The folder is deleted along with this hook, which is after the wheel has been written.
        self.scratch = tempfile.TemporaryDirectory(prefix="ep4j-wheel-")
        if version == "editable":
            bundle = Path(self.root, "src", "ep4j", "_bundle")
        else:
            bundle = Path(self.scratch.name, "bundle")
            # A wheel cannot hold links, so hatchling stores a copy of each link's target.
            build_data["force_include"][str(bundle)] = "ep4j/_bundle"
        if subprocess.run([REPOSITORY / "tools" / "bundle", "--folder", bundle], stdin=subprocess.DEVNULL).returncode:
            fail("tools/bundle failed; the cause is above")
