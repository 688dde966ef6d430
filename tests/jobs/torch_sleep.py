"""Unmaps the memory beneath a PyTorch pool, as an inference engine's sleep mode does, and then fills the card."""

import json
import sys

import driver
import torch
from driver import MIB

allocator = torch.cuda.memory.CUDAPluggableAllocator(sys.argv[1], "map_memory", "unmap_memory")
pool = torch.cuda.MemPool(allocator.allocator())
with torch.cuda.use_mem_pool(pool):
    cache = torch.empty(500 * MIB, dtype=torch.uint8, device="cuda")
    idle = torch.empty(100 * MIB, dtype=torch.uint8, device="cuda")
for tensor in (cache, idle):
    assert driver.call("cuMemUnmap", tensor.data_ptr(), tensor.numel()) == 0
del tensor, idle

kept = []
if sys.argv[2:] == ["wake"]:
    kept.append(torch.empty(700 * MIB, dtype=torch.uint8, device="cuda"))
    driver.create(500 * MIB)
try:
    while True:
        kept.append(torch.empty(100 * MIB, dtype=torch.uint8, device="cuda"))  # fills
finally:
    truth = {"free": torch.cuda.mem_get_info()[0], "reserved": torch.cuda.memory_reserved(), "kept": len(kept)}
    print(json.dumps(truth), flush=True)
