"""Replays a BFC pool from a trace with the stock reader, for comparison with what the framework says itself."""

import collections
import re
from dataclasses import dataclass, field


@dataclass
class Pool:
    chunks: dict = field(default_factory=dict)
    regions: dict = field(default_factory=dict)
    allocations: int = 0
    in_use: int = 0
    peak: int = 0

    def apply(self, event):
        if event.kind == "ALLOC":
            assert event.address not in self.chunks
            assert any(0 <= event.address - start <= size - event.size for start, size in self.regions.items())
            self.chunks[event.address] = event
            self.allocations += 1
            self.in_use += event.size
            self.peak = max(self.peak, self.in_use)
        elif event.kind == "FREE":
            self.in_use -= self.chunks.pop(event.address).size
        elif event.kind == "SEGMENT_ALLOC":
            self.regions[event.address] = event.size
        else:
            assert (event.kind, event.size) == ("SEGMENT_FREE", self.regions.pop(event.address))

    def heap_map(self):
        """Every chunk as (address, size, in use), in order."""
        chunks = []
        for start, size in sorted(self.regions.items()):
            at = start
            for address in sorted(address for address in self.chunks if start <= address < start + size):
                chunks += [(at, address - at, False)] * (address > at) + [(address, self.chunks[address].size, True)]
                at = address + self.chunks[address].size
            chunks += [(at, start + size - at, False)] * (at < start + size)
        return chunks


class Replay:
    """Stops at the first refusal that a pool's caller cannot do without, or else at teardown."""

    def __init__(self, reader, path, past_failure=False):
        self.notes = collections.defaultdict(list)
        self.pools = collections.defaultdict(Pool)
        self.allocations = []
        self.failure = None
        names = {}
        for record in reader.records(path):
            if isinstance(record, reader.Event):
                if record.heap in names:
                    self.pools[names[record.heap]].apply(record)
                    self.allocations += [record] * (record.kind == "ALLOC")
                continue
            kind = record.WhichOneof("body")
            note = getattr(record, kind)
            self.notes[kind].append(note)
            if kind == "heap" and note.name:
                names[note.id] = note.name.decode()
            if kind == "refusal" and note.heap in names and not note.harmless:
                self.failure = note
            if (self.failure and not past_failure) or kind == "teardown":
                break
        self.definitions = {
            (kind, note.id): note for kind, notes in self.notes.items() for note in notes if hasattr(note, "id")
        }

    def heap(self, name):
        (heap,) = (heap for heap in self.notes["heap"] if heap.name == name.encode())
        return heap

    def policy(self, name):
        (policy,) = (policy for policy in self.notes["pool_policy"] if policy.heap == self.heap(name).id)
        return policy

    def op(self, event):
        label = self.definitions["site", event.site].label
        return self.definitions["label", label].op.decode() if label else ""

    def tensor(self, event):
        tensor = self.definitions.get(("tensor", event.tensor))
        return tensor and (tensor.dtype, list(tensor.shape))

    def python_functions(self, event):
        site = self.definitions["site", event.site]
        stack = self.definitions["site", site.origin].python_stack if site.origin else site.python_stack
        codes = self.definitions["python_stack", stack].code if stack else []
        return [self.definitions["python_code", code].name.decode() for code in codes]


def logged_dump(log):
    """The chunks and the statistics that TensorFlow logs at its first failure."""
    dump = log[: log.index("MaxAllocSize")]
    lines = re.findall(r"(InUse|Chunk|Free) +at (?:0x)?([0-9a-f]+)(?: next \d+)? of size (\d+)", dump)
    chunks = sorted((int(address, 16), int(size), state != "Free") for state, address, size in lines)
    return chunks, dict(re.findall(r"^(\w+): +(\S+)$", dump, re.MULTILINE))


def as_logged(number, logged):
    """Newer releases round their statistics to a unit, after dropping the remainder of the unit below."""
    unit = logged.lstrip("0123456789.")
    return f"{number // 1024 ** 'KMG'.index(unit[0]) / 1024:.2f}{unit}" if unit else str(number)
