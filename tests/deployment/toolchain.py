"""Compiles and runs emitted folders."""

import json
import subprocess

STRICT = ("-Wall", "-Wextra", "-pedantic", "-Werror")
LIBRARIES = ("-lm", "-ldl", "-pthread")


def compiled(folder, *flags, compiler="gcc", sources=None):
    sources = sources or sorted(folder.glob("*.c"))
    command = [compiler, *STRICT, *(flags or ["-std=c99"]), f"-I{folder}", *sources, "-o", folder / "program"]
    done = subprocess.run([*command, *LIBRARIES], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return folder / "program"


def run(program, *arguments, **options):
    command = [program, *map(str, arguments)]
    return subprocess.run(command, cwd=program.parent, capture_output=True, text=True, timeout=300, **options)


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def records(folder):
    """The runner's trials, without its profile and bookkeeping."""
    lines = map(json.loads, (folder / "results.jsonl").read_text().splitlines())
    return [record for record in lines if "label" in record]
