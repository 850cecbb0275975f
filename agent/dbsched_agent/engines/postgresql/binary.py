"""Where a running PostgreSQL keeps the variables that the statement sensor reads."""

import os
import re

from elftools.elf.elffile import ELFFile
from elftools.elf.hash import ELFHashSection, GNUHashSection

from dbsched_agent.engines.report import ProblemError
from dbsched_agent.linux import procfs
from dbsched_agent.linux.bpf.requests import POSTGRESQL, Binary

MAJORS = range(14, 19)
"""Those whose structs the sensor knows."""
MAX_CONSTANT_BYTES = 32 << 20
RETRY_S = 60.0

_VERSION = re.compile(rb"postgres \(PostgreSQL\) (\d+)")
_EXECUTABLE = 1


def binary_of(postmaster: int) -> Binary:
    """Raises `ProblemError`, or one of `procfs.GONE`. The file may be on a volume that hangs."""
    try:
        with open(f"/proc/{postmaster}/exe", "rb") as file:
            return _read(ELFFile(file), procfs.end_of_code(postmaster), file.fileno())
    except (ProblemError, *procfs.GONE):
        raise
    except Exception as error:
        raise _polled(f"its program cannot be read ({type(error).__name__})") from None


def _read(elf: ELFFile, end_code: int, descriptor: int) -> Binary:
    constants = elf.get_section_by_name(".rodata")
    size_bytes, start = (constants["sh_size"], constants["sh_offset"]) if constants else (0, 0)
    version = _VERSION.search(os.pread(descriptor, min(size_bytes, MAX_CONSTANT_BYTES), start))
    if not version or int(version[1]) not in MAJORS or elf.elfclass != 64:
        raise _polled(f"its program is not a 64-bit PostgreSQL {MAJORS[0]} to {MAJORS[-1]}")
    code = [each for each in elf.iter_segments("PT_LOAD") if each["p_flags"] & _EXECUTABLE]
    base = end_code - max(each["p_vaddr"] + each["p_filesz"] for each in code)
    table = next(s for s in elf.iter_sections() if isinstance(s, GNUHashSection | ELFHashSection))
    addresses = []
    for name in Binary._fields[2:]:
        if (symbol := table.get_symbol(name)) is None:
            raise _polled(f"its program does not export {name}")
        addresses.append(base + symbol["st_value"])
    return Binary(POSTGRESQL, end_code, *addresses)


def _polled(cause: str) -> ProblemError:
    return ProblemError(
        "StatementsPolled",
        f"The statement sensor cannot follow this server: {cause}. So slow statements do not "
        "yield, rules on tags and queryId do not match, and latency is an estimate.",
        RETRY_S,
    )
