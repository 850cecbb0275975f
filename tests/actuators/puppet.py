"""A process that starts a child, a thread or an orphan when told to, and prints its id."""

import _thread
import os
import sys
import time


def sleep_as_thread():
    print(_thread.get_native_id(), flush=True)
    time.sleep(1000)


def fork():
    if (child := os.fork()) == 0:
        time.sleep(1000)
    return child


print(os.getpid(), flush=True)
for order in map(str.strip, sys.stdin):
    if order == "thread":
        _thread.start_new_thread(sleep_as_thread, ())
    elif order == "child":
        print(fork(), flush=True)
    else:
        reader, writer = os.pipe()
        if (go_between := os.fork()) == 0:
            os.write(writer, b"%d" % fork())
            os._exit(0)
        os.waitpid(go_between, 0)
        print(os.read(reader, 16).decode(), flush=True)
