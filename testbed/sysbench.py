"""sysbench against a real MySQL or MariaDB, and what it saw."""

import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from testbed import tools
from testbed.cgroups import Container
from testbed.load import Operations
from testbed.mysql import Mysql

ROWS = 200_000
"""Of `sbtest1`, its one table."""

_BUCKET = re.compile(r"^ +([\d.]+) \|\** +(\d+)$", re.MULTILINE)
_SCRIPT = """
function thread_init() connection = sysbench.sql.driver():connect() end
function event()
  local first = sysbench.rand.uniform(1, {rows} / 2)
  for _, sql in ipairs({{{statements}}}) do connection:query((sql:gsub(":first", first))) end
end
"""


class Sysbench:
    """Starts at once, as the user `app`. With `--rate`, latency includes the client's own queue."""

    def __init__(self, db: Mysql, client: Container, test: str | Path, *options: str) -> None:
        tools.apt("sysbench")
        login = ("--mysql-host=127.0.0.1", f"--mysql-port={db.port}", "--mysql-db=shop")
        user = ("--mysql-user=app", f"--mysql-password={db.password}")
        sized = [] if isinstance(test, Path) else [f"--table-size={ROWS}"]
        self._process = client.spawn(
            ["sysbench", test, *login, *user, *sized, "--histogram", *options],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def operations(self) -> Operations:
        """Wait for its end. Each latency is that of its bucket, which is under 2% wide."""
        output, _ = self._process.communicate()
        if self._process.returncode:
            raise RuntimeError(f"sysbench failed: {output[-2000:]}")
        latency_ms, counts = np.array(_BUCKET.findall(output), float).reshape(-1, 2).T
        return Operations(np.repeat(latency_ms / 1000, counts.astype(int)), 0, int(counts.sum()))


def script(db: Mysql, *statements: str) -> Path:
    """A test whose events run these, with `:first` a random id in the table's first half."""
    path = Path(tempfile.mkdtemp(dir=db.folder)) / "test.lua"
    quoted = ", ".join(f"[[{each}]]" for each in statements)
    path.write_text(_SCRIPT.format(rows=ROWS, statements=quoted))
    return path
