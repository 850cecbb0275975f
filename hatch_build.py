"""Compiles the statement sensor when the package is built, with the compiler that PyPI has."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCE = "agent/dbsched_agent/linux/bpf/requests.c"


class CompileSensor(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """One object serves amd64 and arm64, so the wheel stays pure."""
        source = Path(self.root, SOURCE)
        # -g makes the BTF that libbpf needs. Version 3 of the instruction set is from Linux 5.1.
        options = ["-target", "bpfel-freestanding", "-mcpu=v3", "-O2", "-g", "-Wall", "-Werror"]
        options += ["-fno-sanitize=all", "-fno-unwind-tables", "-fdebug-compilation-dir=."]
        command = [sys.executable, "-m", "ziglang", "cc", *options, "-c", source.name]
        with tempfile.TemporaryDirectory() as cache:
            caches = {"ZIG_GLOBAL_CACHE_DIR": cache, "ZIG_LOCAL_CACHE_DIR": cache}
            command += ["-o", source.with_suffix(".o").name]
            subprocess.run(command, cwd=source.parent, env=os.environ | caches, check=True)
