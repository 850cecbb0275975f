"""What a recording says of where it was made."""

import platform
import re
from pathlib import Path


def describe() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    model = models[0] if models else platform.machine()
    return f"{model}, Linux {platform.release().split('-')[0]}"
