"""`door.py HOST PORT COMMAND...` listens here, and becomes COMMAND, with the socket as file 9."""

import os
import socket
import sys

host, port, *command = sys.argv[1:]
door = socket.create_server((host, int(port)))
os.dup2(door.fileno(), 9)
os.execvp(command[0], command)
