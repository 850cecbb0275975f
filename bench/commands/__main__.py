"""Times each command from its start to its exit, and the agent's start. It needs root."""

import argparse
import asyncio
import subprocess
import time
from collections.abc import Mapping, Sequence
from statistics import median

from bench.commands import starts
from bench.commands.fleet import Fleet, Size
from dbsched_cli.main import COMMANDS
from testbed.agent import DBSCHED, Agent
from testbed.cgroups import Node
from testbed.cluster.kube import eventually, run
from testbed.janitor import Janitor

SIZES = {
    "small": Size(nodes=3, entries=5, replicas=3, databases=4, node_pods=4, processes=100),
    "large": Size(1000, entries=64, replicas=50, databases=2000, node_pods=50, processes=10_000),
}


def run_s(arguments: Sequence[str], env: Mapping[str, str] | None = None) -> float:
    began_s = time.monotonic()
    done = subprocess.run([DBSCHED, *arguments], env=env, capture_output=True, text=True)
    took_s = time.monotonic() - began_s
    # The doctor is right to find fault with a cluster whose pods are only records.
    if not done.stdout or (done.returncode and arguments[0] != "doctor"):
        raise RuntimeError(f"dbsched {' '.join(arguments)}: {done.stderr}")
    return took_s


def show(name: str, size: str, times_s: Sequence[float]) -> None:
    spread = f" ({min(times_s):.2f} to {max(times_s):.2f})" * (len(times_s) > 1)
    print(f"| `{name}` | {size} | {median(times_s):.2f}{spread} |", flush=True)


class Commands:
    def __init__(self, fleet: Fleet, size: str, rounds: int) -> None:
        self._fleet, self._size, self._rounds = fleet, size, rounds

    async def steer(self) -> None:
        """Each waits for the operator, which has a few nodes at either size."""

        def once() -> None:
            self._fleet.change()
            self._fleet.wait_for("Paused")
            for command in ("pause", "resume", "rollback", "retry"):
                self._time(command)
            self._fleet.wait_for("Paused")
            self._time("promote")
            self._fleet.wait_for("Healthy")

        async with self._fleet.operated():
            await asyncio.to_thread(once)

    def look(self, agent: Agent) -> None:
        fleet, rounds = self._fleet, self._rounds
        top = DBSCHED, "top", "node0"
        eventually(lambda: fleet.pod in run(*top, env=fleet.plane.env), "the agent's pods")
        self._time("validate", str(fleet.policy_file), rounds=rounds)
        for command in ("status", "status -n team0", "top node0", "init"):
            self._time(command, rounds=rounds)
        self._time("explain", fleet.pod, rounds=rounds)
        # No agent is there to confirm a stop.
        for command in ("stop --timeout=0s", "stop --clear --timeout=0s", "doctor"):
            self._time(command)
        self._time("report --predict-for=0s")
        self._time("restore", f"--state-dir={agent.state_dir}")

    def _time(self, command: str, *more: str, rounds: int = 1) -> None:
        arguments, env = [*command.split(), *more], self._fleet.plane.env
        show(command, self._size, [run_s(arguments, env) for _ in range(rounds)])


def time_commands(size: str, rounds: int) -> None:
    with Janitor() as janitor, Node() as node:
        fleet = Fleet(janitor, node, SIZES[size])
        commands = Commands(fleet, size, rounds)
        asyncio.run(commands.steer())
        fleet.grow()
        with fleet.real_agent() as agent:
            commands.look(agent.start(wait=False))


def main() -> None:
    parts = ["help", "starts", "commands"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sizes", nargs="+", choices=list(SIZES), default=list(SIZES))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print("| Command | Input | Seconds: median (least to most) |\n|---|---|---|")
    if "help" in options.parts:
        each = [run_s([*name, "--help"]) for name in ([], *([each] for each in COMMANDS))]
        show("--help", f"all {len(each)} pages", each)
    for size in options.sizes:
        if "starts" in options.parts:
            for name, each in starts.times_s(SIZES[size], options.rounds):
                show(name, size, each)
        if "commands" in options.parts:
            time_commands(size, options.rounds)


if __name__ == "__main__":
    main()
