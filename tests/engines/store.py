"""`store.py PORT URGENT HEAVY` stands for a database that has no engine of its own.

Its threads have those names, and it serves the urgent one's latency as a Prometheus histogram.
"""

import hashlib
import sys
import threading
import time
from pathlib import Path

from prometheus_client import Histogram, start_http_server

REQUESTS = Histogram("request_seconds", "", ["route"])


def work(name, rounds, pause_s):
    Path("/proc/thread-self/comm").write_bytes(name.encode())
    while True:
        with REQUESTS.labels(name).time():
            hashlib.pbkdf2_hmac("sha256", b"", b"", rounds)  # It lets go of the GIL.
        time.sleep(pause_s)


if __name__ == "__main__":
    port, urgent, heavy = sys.argv[1:]
    start_http_server(int(port), "127.0.0.1")
    for job in [(urgent, 10_000, 0.005), *[(heavy, 1_000_000, 0)] * 4]:
        threading.Thread(target=work, args=job).start()
