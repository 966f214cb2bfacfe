"""Finds the inner loop in Panfrost's disassembly and counts its cycles as Mesa's own statistics do."""

import re

_BIFROST_TUPLES_PER_CYCLE = {"G72": 12, "G52": 24, "G76": 24}
_VALHALL_SPECIAL = r"IMUL|IDP|SHADDX|[LR]SHIFT|ARSHIFT|MUX"


def _bifrost(gpu: str, listing: str) -> list[tuple[float, int]]:
    clauses = dict(re.findall(r"^clause_(\d+):\n(.*?)^}", listing, re.MULTILINE | re.DOTALL))
    spans = [
        (int(target), int(at))
        for at, text in clauses.items()
        for target in re.findall(r"clause_(\d+)", text)
        if int(target) <= int(at)
    ]
    loops = []
    for first, last in _innermost(spans):
        body = "".join(text for at, text in clauses.items() if first <= int(at) <= last)
        memory = len(re.findall(r"\+(LOAD|STORE|TEX)", body))
        arithmetic = (len(re.findall(r"^\s+\*", body, re.MULTILINE)) - memory) / _BIFROST_TUPLES_PER_CYCLE[gpu]
        loops.append((max(memory, arithmetic), _products(body)))
    return loops


def _valhall(listing: str) -> list[tuple[float, int]]:
    lines = re.findall(r"^   ([A-Z].*)", listing[listing.rfind("\n}") :], re.MULTILINE)
    jumps = [(at, re.search(r"BRANCHZ.*offset:(-\d+)", line)) for at, line in enumerate(lines)]
    loops = []
    for first, last in _innermost([(at + 1 + int(jump[1]), at) for at, jump in jumps if jump]):
        body = lines[first : last + 1]
        memory, fma, special = (
            sum(bool(re.match(kind, line)) for line in body)
            for kind in ("LOAD|STORE|TEX", "FMA|FADD", _VALHALL_SPECIAL)
        )
        loops.append(
            (max(memory, fma / 64, special / 16, (len(body) - memory - fma - special) / 64), _products("\n".join(body)))
        )
    return loops


def _midgard(listing: str) -> list[tuple[float, int]]:
    """A loop's body runs from its exit, the last branch about as long as the backward one, to that one."""
    branches = [(found, int(found[1])) for found in re.finditer(r"brx?\.\S+ ([+-]\d+) ->", listing)]
    spans = []
    for index, (back, distance) in enumerate(branches):
        exits = [found for found, ahead in branches[:index] if ahead >= -distance / 2 > 0]
        spans += [(exits[-1].end(), back.start())] if exits else []
    loops = []
    for body in (listing[first:last] for first, last in _innermost(spans)):
        bundles = [bundle for bundle in body.split("\n\n") if bundle.strip()]
        memory = sum(bool(re.search(r"^(LD|ST)", bundle, re.MULTILINE)) for bundle in bundles)
        lanes = sum(
            len(mask) or 128 // int(bits)
            for bits, mask in re.findall(r"^(?:FMUL|MUL|IMUL)\S*?\.[fiu](\d+)\S* \w+\.?(\w*)", body, re.MULTILINE)
        )
        loops.append((max(memory, (len(bundles) - memory) / 2), lanes))
    return loops


def _innermost(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    return [
        span
        for span in spans
        if not any(other != span and span[0] <= other[0] and other[1] <= span[1] for other in spans)
    ]


def _products(body: str) -> int:
    return sum(
        len(re.findall(name, body)) * count
        for name, count in ((r"FMA\.f32", 1), (r"FMA\.v2f16", 2), (r"IMUL\.i32", 1), ("IDP", 4))
    )


def cycles_per_multiply_add(gpu: str, listing: str) -> float | None:
    """Of the innermost loop that multiplies most."""
    loops = (
        _midgard(listing)
        if gpu.startswith("T")
        else _bifrost(gpu, listing)
        if gpu in _BIFROST_TUPLES_PER_CYCLE
        else _valhall(listing)
    )
    cycles, products = max(loops, key=lambda loop: loop[1], default=(0, 0))
    return cycles / products if products else None
