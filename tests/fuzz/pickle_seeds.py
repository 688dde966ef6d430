"""Writes small PyTorch snapshots: as seeds into a folder, and for the tests."""

import pickle
import random
import sys
from pathlib import Path

MIB = 1 << 20


def frames(line):
    return [
        {"name": "at::_ops::mm::call(at::Tensor const&)", "filename": "??", "line": 0},
        {"name": "forward", "filename": "/venv/site-packages/torch/nn/modules/linear.py", "line": 9},
        {"name": "train", "filename": "/job/train.py", "line": line},
    ]


class Allocator:
    """Gives each block a segment of its own, and keeps the history and the totals after each entry."""

    def __init__(self):
        self.history, self.totals, self.segments = [], [], {}
        self.requested = self.reserved = 0

    def record(self, action, address, size, line=1, **more):
        entry = {"action": action, "addr": address, "size": size, "stream": 0, "frames": frames(line), **more}
        self.history.append({**entry, "time_us": 1_700_000_000_000_000 + 10 * len(self.history)})
        self.totals.append((self.requested, self.reserved))

    def allocate(self, size, line=1):
        total = -(-size // (2 * MIB)) * 2 * MIB
        address = next((a for a, s in self.segments.items() if s["total"] == total and not s["state"]), None)
        if address is None:
            address = (len(self.history) + 1) << 36
            self.reserved += total
            self.record("segment_alloc", address, total, line)
        self.segments[address] = {"total": total, "size": size, "state": "active_allocated", "line": line}
        self.requested += size
        self.record("alloc", address, size, line)
        return address

    def advance(self, address):
        """One step towards giving a segment back."""
        segment = self.segments[address]
        if segment["state"] == "active_allocated":
            segment["state"] = "active_pending_free"
            self.record("free_requested", address, segment["size"])
        elif segment["state"]:
            segment["state"] = None
            self.requested -= segment["size"]
            self.record("free_completed", address, segment["size"])
        else:
            self.reserved -= self.segments.pop(address)["total"]
            self.record("segment_free", address, segment["total"])

    def refuse(self, size, free, line=1):
        self.record("oom", 0, size, line, device_free=free)

    def churn(self, seed, steps):
        generator = random.Random(seed)
        for _ in range(steps):
            if not self.segments or generator.random() < 0.35:
                self.allocate(generator.randrange(1, 8 * MIB), generator.randrange(1, 5))
            else:
                self.advance(generator.choice(list(self.segments)))
        return self

    def snapshot(self, last=None):
        def block(s):
            state = s["state"] or "inactive"
            return {"size": s["total"], "requested_size": s["size"], "state": state, "frames": frames(s["line"])}

        segments = [
            {"device": 0, "address": address, "total_size": s["total"], "stream": 0, "blocks": [block(s)]}
            for address, s in self.segments.items()
        ]
        return {"segments": segments, "device_traces": [self.history[-last if last else 0 :]]}


def with_everything():
    allocator = Allocator().churn(2, 6)
    allocator.record("segment_map", 1 << 50, 20 * MIB, pool_id=(0, 1), user_metadata="m", compile_context="c")
    allocator.record("segment_unmap", 1 << 50, 2 * MIB, forward_frames=['File "a.py", line 3, in f'])
    allocator.refuse(64 * MIB, MIB)
    pinned = Allocator().churn(3, 2).snapshot()
    return {
        **allocator.snapshot(),
        "host_segments": pinned["segments"],
        "host_traces": pinned["device_traces"][0],
        "external_annotations": [{"stage": stage, "name": "step", "time_us": 1} for stage in ("START", "END")],
        "allocator_settings": {
            "PYTORCH_CUDA_ALLOC_CONF": "roundup_power2_divisions:4",
            "max_split_size": 32 * MIB,
            "garbage_collection_threshold": 0.6,
            "expandable_segments": True,
            "roundup_power2_divisions": {"1": 4, "2": 4},
        },
    }


if __name__ == "__main__":
    seeds = [
        with_everything(),
        Allocator().churn(1, 30).snapshot(last=12),
        Allocator().churn(4, 5).snapshot()["segments"],
    ]
    for number, seed in enumerate(seeds):
        for protocol in (2, 4):
            Path(sys.argv[1], f"seed{number}.{protocol}").write_bytes(pickle.dumps(seed, protocol))
