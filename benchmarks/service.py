"""Repeated selections a second from `clpick serve`, with this client on the same machine. The target is 1,000."""

import asyncio
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from urllib.parse import urlencode

import click

import clpick
from clpick.workloads.layer import describe

TARGET = clpick.Device.from_name("Mali-G52")
LAYERS = clpick.load_workload("resnet50")
_LEAST_RATE = 1000
_COMMIT_EVERY_SECONDS = 0.2


def get(**question: str) -> bytes:
    return f"GET /select?{urlencode(question)} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


def post(**question: object) -> bytes:
    body = json.dumps(question)
    head = f"POST /select HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


def made_up_trials(db: Path) -> list[clpick.Trial]:
    """Real plans with the model's times, for a file that is thrown away."""
    return [
        clpick.Trial(TARGET, one.problem, one.kernel, dict(one.config), one.plan().digest, seconds=one.seconds)
        for layer in LAYERS
        for one in clpick.rank(layer.problem, TARGET, db)
    ]


async def ask(port: int, requests: Sequence[bytes], until: float) -> list[tuple[float, bool]]:
    """On one connection, one request at a time: each one's latency, and whether it was answered."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    outcomes = []
    for request in cycle(requests):
        if (started := time.perf_counter()) > until:
            break
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
        outcomes.append((time.perf_counter() - started, head.startswith(b"HTTP/1.1 200") and b'"kernel"' in body))
    writer.close()
    return outcomes


async def commit(db: Path, trials: Sequence[clpick.Trial], until: float) -> None:
    for trial in cycle(trials):
        await asyncio.sleep(_COMMIT_EVERY_SECONDS)
        if time.perf_counter() > until:
            return
        await asyncio.to_thread(lambda one: clpick.Database(db, writable=True).add([one]), trial)


async def load(
    port: int, requests: Sequence[bytes], connections: int, seconds: float, db: Path, trials: Sequence[clpick.Trial]
) -> list[tuple[float, bool]]:
    until = time.perf_counter() + seconds
    clients = [ask(port, [*requests[first:], *requests[:first]], until) for first in range(connections)]
    _, *outcomes = await asyncio.gather(commit(db, trials, until), *clients)
    return [outcome for of_client in outcomes for outcome in of_client]


@click.command(help=__doc__)
@click.option("--seconds", default=5.0, show_default=True, help="For each case.")
def main(seconds: float) -> None:
    named = [get(workload=describe(layer.problem), target=TARGET.name) for layer in LAYERS]
    posted = [post(problem=layer.problem.to_dict(), device=TARGET.to_dict()) for layer in LAYERS]
    with tempfile.TemporaryDirectory() as folder:
        db = Path(folder, "service.db")
        trials = made_up_trials(db)
        clpick.Database(db, writable=True).add(trials)
        cases = {
            "one layer, 1 connection": (named[:1], 1, []),
            "resnet50's layers, 8 connections": (named, 8, []),
            "the same, with a posted profile": (posted, 8, []),
            "resnet50's layers, while trials are committed": (named, 8, trials),
        }
        command = [sys.executable, "-m", "clpick", "serve", "--db", str(db), "--port", "0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                port = int(re.findall(r"127\.0\.0\.1:(\d+)", server.stderr.readline())[0])
                asyncio.run(load(port, named, 1, 2, db, []))
                click.echo(f"{'':48}{'a second':>9}{'median':>11}{'99th':>11}{'errors':>8}")
                met = True
                for label, (requests, connections, written) in cases.items():
                    outcomes = asyncio.run(load(port, requests, connections, seconds, db, written))
                    rate, errors = len(outcomes) / seconds, sum(not answered for _, answered in outcomes)
                    cuts = statistics.quantiles([latency * 1e3 for latency, _ in outcomes], n=100)
                    click.echo(f"{label:48}{rate:9.0f}{cuts[49]:8.2f} ms{cuts[98]:8.2f} ms{errors:8}")
                    met &= rate >= _LEAST_RATE and not errors
            finally:
                server.terminate()
    click.echo(f"The target is {'met' if met else 'missed'}.")


if __name__ == "__main__":
    main()
