"""Forks DataLoader workers, throws through every hook, and starts its own profiler."""

import select
import sys

import torch

MIB = 1 << 20
kept = [torch.ones(MIB, device="cuda")]
print("ready", flush=True)
select.select([sys.stdin], [], [])

batches = torch.utils.data.DataLoader(range(64), batch_size=8, num_workers=2, pin_memory=True)
print([int(batch.sum()) for batch in batches if batch.cuda(non_blocking=True).is_cuda])

for make in (torch.empty, lambda size, **options: torch.empty_strided((size,), (1,), **options)):
    try:
        make(1 << 40, device="cuda")
    except torch.cuda.OutOfMemoryError as error:
        print(type(error).__name__)
kept.append(torch.empty(5 * MIB, dtype=torch.uint8, device="cuda"))  # after the exception

with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
    (kept[0] + 1).relu()
    torch.cuda.synchronize()
print("profiled", any(event.device_type == torch.autograd.DeviceType.CUDA for event in profile.events()))
kept.append(torch.empty(50 * MIB, dtype=torch.uint8, device="cuda"))  # after the profiler
