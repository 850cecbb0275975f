"""Finds the command that starts a server, which may be one line of a shell's script."""

import re

from dbsched_api.kube.client import Json

_SHELL = re.compile(r"(\S*/)?(ba|da|a)?sh (-\w+ (pipefail )?)*?-\w*c\w*\s")
_BEFORE = re.compile(r"(\s*(then|do|else|exec|env|\w+=\S*|(gosu|su-exec) \S+)\s)*\s*")
_ENTRYPOINT = re.compile(r".*entrypoint\.sh\b\s*")
_SERVER = re.compile(
    r"(\S*/)?(postgres|patroni|clickhouse-server|mysqld(_safe)?|mariadbd(-safe)?)(\s|$)"
)


def command_line(container: Json) -> str:
    return " ".join(container.get("command", []) + container.get("args", []))


def server_command(container: Json) -> str | None:
    """From the server's name on, or its flags alone if the image supplies that."""
    line = command_line(container)
    shell = _SHELL.match(line)
    commands = re.split(r"[;&|\n]", line[shell.end() :].replace("\\\n", " ")) if shell else [line]
    for command in commands:
        entrypoint = _ENTRYPOINT.match(command)
        before = entrypoint or _BEFORE.match(command)
        rest = command[before.end() :] if before else command
        if _SERVER.match(rest) or ((entrypoint or not shell) and rest[:1] in ("", "-")):
            return rest
    return None
