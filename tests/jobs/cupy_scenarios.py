"""CuPy jobs. Each prints the pool's own figures as JSON."""

import json
import random
import sys
import threading

sys.path += sys.argv[2:]
import cupy  # noqa: E402

MIB = 1 << 20
pool = cupy.get_default_memory_pool()


def show(**more):
    print(json.dumps({"used": pool.used_bytes(), "total": pool.total_bytes(), **more}), flush=True)


def churn():
    kept = [[] for _ in range(4)]

    def work(seed):
        generator = random.Random(seed)
        with cupy.cuda.Stream():
            for _ in range(2000):
                kept[seed].append(cupy.empty(generator.randint(1, MIB), "uint8"))  # churned
                if len(kept[seed]) > 20:
                    kept[seed].pop(generator.randrange(20))
                if generator.random() < 0.01:
                    pool.free_all_blocks()

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    early = pool.malloc(size=MIB)
    early.mem.free()
    show(requested=sum(array.nbytes for arrays in kept for array in arrays), allocations=8001)
    return kept


def peak():
    generator, kept, used, total = random.Random(1), [], 0, 0
    for _ in range(2000):
        kept.append(cupy.empty(generator.randint(1, 8 * MIB), "uint8"))
        used, total = max(used, pool.used_bytes()), max(total, pool.total_bytes())
        while kept and generator.random() < 0.5:
            kept.pop(generator.randrange(len(kept)))
        if generator.random() < 0.01:
            pool.free_all_blocks()
    show(most_used=used, most_total=total)


def holes():
    """Leaves a small block in each of the large segments."""
    large = [cupy.empty(400 * MIB, "uint8") for _ in range(4)]
    large.clear()
    kept = []
    for _ in range(4):
        kept.append(cupy.empty(2 * MIB, "uint8"))
        large.append(cupy.empty(398 * MIB, "uint8"))
    large.clear()
    return kept, cupy.empty(700 * MIB, "uint8")


def holes_in_the_drivers_pool():
    cupy.cuda.set_allocator(cupy.cuda.MemoryAsyncPool().malloc)
    return holes()


def fill():
    kept = []
    try:
        while True:
            kept.append(cupy.empty(100 * MIB, "uint8"))  # hoarded
    finally:
        show()


def limited():
    pool.set_limit(size=300 * MIB)
    fill()


def managed():
    cupy.cuda.set_allocator(cupy.cuda.MemoryPool(cupy.cuda.malloc_managed).malloc)
    return cupy.empty(8 * MIB, "uint8")


def beside_pytorch():
    import torch

    weights = torch.empty(200 * MIB, dtype=torch.uint8, device="cuda")  # weights
    cache = [cupy.empty(100 * MIB, "uint8") for _ in range(10)]  # cache
    del cache[1:]
    show(torch=torch.cuda.memory_allocated())
    return weights, cache, torch.empty(1200 * MIB, dtype=torch.uint8, device="cuda")


result = globals()[sys.argv[1]]()
