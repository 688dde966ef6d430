"""Logs of made-up jobs in each format, with their right answers, and the ways in which logs get mangled."""

import json
import textwrap
from dataclasses import dataclass

MIB, GIB = 1 << 20, 1 << 30
CHUNK_BASE = 0x7F0000000000
OPTIONAL = "The caller indicates that this is not a failure, but may mean that there could be performance gains."
TENSOR = "OOM when allocating tensor with shape[{}] and type float on /job:localhost/replica:0/task:0/device:GPU:0"


@dataclass
class Sample:
    text: str
    cause: str
    requested: int | None = None
    line: int | None = None


def size(count, blank=""):
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (1024, "KiB")):
        if count >= unit:
            return f"{count / unit:.2f}{blank}{name}"
    return f"{count} bytes" if blank else f"{count}B"


def traceback(error, line=26, package="torch"):
    return f"""Traceback (most recent call last):
  File "/work/run.py", line 90, in <module>
    main()
  File "/work/model.py", line {line}, in step
    loss = net(batch)
           ^^^^^^^^^^
  File "/env/lib/python3.12/site-packages/{package}/core.py", line 1779, in call
    return forward(*args)
{error}
"""


def torch_message(request, live, idle, free, own="", others=(), cap=0, gpu=0, total=40 * GIB):
    """As PyTorch 2.1 and later print it."""
    s = lambda count: size(int(count), " ")  # noqa: E731
    listed = "".join(f"Process {pid} has {s(held)} memory in use. " for pid, held in others)
    listed += f"Including non-PyTorch memory, this process has {s(own)} memory in use. " if own else ""
    return (
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {s(request)}. GPU {gpu} has a total capacity "
        f"of {s(total)} of which {s(free)} is free. {listed}{f'{s(cap)} allowed; ' if cap else ''}Of the allocated "
        f"memory {s(live)} is allocated by PyTorch, and {s(idle)} is reserved by PyTorch but unallocated. If "
        "reserved but unallocated memory is large try setting PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
    )


def torch_sample(cause, request, *figures, **more):
    return Sample(traceback(torch_message(request, *figures, **more)), cause, request, 26)


def old_torch_sample(cause, figures):
    error = f"RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB (GPU 1; 16.00 GiB total capacity; {figures})"
    return Sample(traceback(error), cause, 2 * GIB, 26)


def logged(*lines, file="bfc_allocator.cc"):
    return "".join(
        f"2024-03-01 10:00:00.123456: W tensorflow/core/common_runtime/{file}:812] {text}\n" for text in lines
    )


def draw(chunks):
    cells, total, offset = ["_"] * 100, sum(abs(chunk) for chunk in chunks), 0
    for chunk in chunks:
        if chunk > 0:
            first, last = offset * 100 // total, (offset + chunk - 1) * 100 // total
            cells[first : last + 1] = "*" * (last + 1 - first)
        offset += abs(chunk)
    return "".join(cells)


def bfc_dump(request, chunks, style="2.x", limit=None):
    """A negative chunk is free."""
    pool, in_use = sum(abs(chunk) for chunk in chunks), sum(chunk for chunk in chunks if chunk > 0)
    limit = limit or pool
    rows, address = [], CHUNK_BASE
    for handle, chunk in enumerate(chunks, 1):
        state = "InUse" if chunk > 0 else "Free "
        rows.append(
            {
                "1.4": f"{'Chunk' if chunk > 0 else 'Free'} at {address:#x} of size {abs(chunk)}",
                "1.14": f"{state} at {address:#x} next {handle} of size {abs(chunk)}",
                "2.x": f"{state} at {address:x} of size {abs(chunk)} next {handle}",
            }[style]
        )
        address += abs(chunk)
    header = f"Allocator (GPU_0_bfc) ran out of memory trying to allocate {size(request)}"
    if style == "1.4":
        lines = [header + ".  Current allocation summary follows.", *sorted(rows)]
    else:
        header += f" (rounded to {request})requested by op net/MatMul\nCurrent allocation summary follows."
        lines = [header, f"Next region of size {pool}", *rows]
    lines += [
        f"{chunks.count(one)} Chunks of size {one} totalling {size(one * chunks.count(one))}"
        for one in sorted(set(chunks))
        if one > 0
    ]
    lines.append(f"Sum Total of in-use chunks: {size(in_use)}")
    if style != "1.4":
        lines.append(f"Total bytes in pool: {pool} memory_limit_: {limit} available bytes: {limit - pool}")
    lines += [f"Stats:\nLimit: {limit:>20}\nInUse: {in_use:>20}\nMaxInUse: {in_use:>17}\nNumAllocs: 9\n", draw(chunks)]
    return logged(*lines)


def tensorflow_sample(cause, request, chunks, before="", **options):
    error = (
        f"tensorflow.python.framework.errors_impl.ResourceExhaustedError: {TENSOR.format(f'{request // 4096},1024')}"
    )
    text = (
        before
        + bfc_dump(request, chunks, **options)
        + traceback(error + " by allocator GPU_0_bfc", package="tensorflow")
    )
    return Sample(text, cause, request, 26)


def banner(free):
    return logged(
        f"Found device 0 with properties:\nname: A card\ntotalMemory: 16.00GiB freeMemory: {free}", file="gpu_device.cc"
    )


def jax_sample(cause, cells, before=""):
    text = logged("Allocator (GPU_0_bfc) ran out of memory trying to allocate 3.00GiB (rounded to 3221225472)", cells)
    text = text.replace("tensorflow/core/common_runtime", "external/xla/xla/tsl/framework")
    error = "jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 3.00GiB."
    return Sample(before + text + traceback(error, package="jax"), cause, 3 * GIB, 26)


FULL = [GIB] * 14 + [256, -300 * MIB]
HOLED = [GIB, -GIB] * 7
GROWTH_REFUSED = logged(
    "failed to allocate 4.00G (4294967296 bytes) from device: CUDA_ERROR_OUT_OF_MEMORY: out of memory",
    file="cuda_driver.cc",
)
HARMLESS = logged(
    f"Allocator (GPU_0_bfc) ran out of memory trying to allocate 1.50GiB with freed_by_count=0. {OPTIONAL}"
)
CREATED = "Created device /device:GPU:0 with 4096 MB memory:  -> device: 0, name: Card-40GB, pci bus id: 0:0"
JAX_POOL = "I0101 gpu_helpers.cc:1] XLA backend allocating {} bytes on device 0 for BFCAllocator.\n"
ASYNC = """torch.cuda.OutOfMemoryError: Allocation on device 0 would exceed allowed memory. (out of memory)
Currently allocated     : 7.50 GiB
Requested               : 1.00 GiB
Device limit            : 24.00 GiB
Free (according to CUDA): 15.00 GiB
PyTorch limit (set by user-supplied memory fraction)
                        : 8.00 GiB"""
CUPY = "OutOfMemoryError: Out of memory allocating 2,000,000,000 bytes (allocated so far: 3,000,000,000 bytes"

SAMPLES = {
    "torch_capacity": torch_sample("capacity", GIB, 38.5 * GIB, 200 * MIB, 700 * MIB, 39.3 * GIB),
    "torch_full_with_small_holes": torch_sample("capacity", 20 * MIB, 39.3 * GIB, 90 * MIB, 22 * MIB, 39.97 * GIB),
    "torch_fragmentation": torch_sample("fragmentation", GIB, 20 * GIB, 19 * GIB, 400 * MIB, 39.6 * GIB),
    "torch_other_process": torch_sample("other_process", GIB, 9 * GIB, MIB, 500 * MIB, 9.5 * GIB, [(7, 30 * GIB)]),
    "torch_container": torch_sample("capacity", GIB, 38.5 * GIB, MIB, 700 * MIB, others=[(7, 39.3 * GIB)]),
    "torch_no_nvml": torch_sample("capacity", GIB, 38.5 * GIB, MIB, 700 * MIB, own=0.1),
    "torch_outside": torch_sample("outside_allocator", GIB, 9 * GIB, MIB, 500 * MIB, 39.5 * GIB),
    "torch_cap": torch_sample("configured_limit", GIB, 9.5 * GIB, MIB, 30 * GIB, 10 * GIB, cap=10 * GIB),
    "torch_cap_not_hit": torch_sample("capacity", GIB, 38.5 * GIB, MIB, 700 * MIB, 39.3 * GIB, cap=40 * GIB),
    "torch_oversized": torch_sample("oversized_request", 64 * GIB, GIB, MIB, 38 * GIB, 2 * GIB),
    "torch_had_room": torch_sample("undetermined", GIB, 9 * GIB, 2 * GIB, 28 * GIB, 12 * GIB),
    "torch_1.0": old_torch_sample("fragmentation", "9.00 GiB already allocated; 300.00 MiB free; 6.00 GiB cached"),
    "torch_1.4": old_torch_sample(
        "capacity", "14.50 GiB already allocated; 0 bytes free; 14.80 GiB reserved in total by PyTorch"
    ),
    "torch_1.8": old_torch_sample(
        "configured_limit",
        "7.00 GiB already allocated; 8.00 GiB free; 8.00 GiB allowed; 7.10 GiB reserved in total by PyTorch",
    ),
    "torch_exabyte": Sample(
        "CUDA out of memory. Tried to allocate more than 1EB memory.\n", "oversized_request", 1 << 60
    ),
    "torch_async": Sample(traceback(ASYNC), "configured_limit", GIB, 26),
    "torch_bare": Sample(traceback("RuntimeError: CUDA error: out of memory"), "undetermined", None, 26),
    "torch_pinning": Sample(
        "RuntimeError: Caught RuntimeError in pin memory thread for device 0.\n"
        + traceback("RuntimeError: CUDA error: out of memory"),
        "pinned_host",
        None,
        26,
    ),
    "torch_plan": Sample(
        "UserWarning: Plan failed with an OutOfMemoryError: "
        + torch_message(GIB, 39 * GIB, MIB, MIB).split(": ", 1)[1]
        + "\n",
        "none",
    ),
    "cublas": Sample(
        traceback("RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        "outside_allocator",
        None,
        26,
    ),
    "cudnn": Sample(
        logged("Could not create cudnn handle: CUDNN_STATUS_ALLOC_FAILED", file="cuda_dnn.cc"), "outside_allocator"
    ),
    "cudnn_unclear": Sample(
        logged("Could not create cudnn handle: CUDNN_STATUS_INTERNAL_ERROR", file="cuda_dnn.cc"), "undetermined"
    ),
    "nccl": Sample(
        "n1:7:9 [2] include/alloc.h:17 NCCL WARN Cuda failure 2 'out of memory'\n"
        "n1:7:9 [2] include/alloc.h:18 NCCL WARN Failed to CUDA calloc 4194304 bytes\n",
        "outside_allocator",
        4 * MIB,
    ),
    "cupy": Sample(traceback(CUPY + ")."), "undetermined", 2_000_000_000, 26),
    "cupy_cap": Sample(
        traceback(CUPY + ", limit set to: 4,000,000,000 bytes)."), "configured_limit", 2_000_000_000, 26
    ),
    "cupy_cap_not_hit": Sample(
        traceback(CUPY + ", limit set to: 9,000,000,000 bytes)."), "undetermined", 2_000_000_000, 26
    ),
    "cupy_6": Sample(
        "OutOfMemoryError: out of memory to allocate 1024000 bytes (total 9024000 bytes)\n", "undetermined", 1024000
    ),
    "tf_capacity": tensorflow_sample("capacity", GIB, FULL, HARMLESS),
    "tf_fragmentation": tensorflow_sample("fragmentation", 2 * GIB, HOLED),
    "tf_1.14": tensorflow_sample("fragmentation", 2 * GIB, HOLED, style="1.14"),
    "tf_1.4": tensorflow_sample("capacity", GIB, FULL, banner("15.20GiB"), style="1.4"),
    "tf_oversized": tensorflow_sample("oversized_request", 20 * GIB, [MIB, -15 * GIB]),
    "tf_cap": tensorflow_sample("configured_limit", GIB, [GIB] * 5, banner("15.20GiB"), style="1.4"),
    "tf_others": tensorflow_sample("other_process", GIB, [GIB] * 2, banner("2.30GiB"), style="1.4"),
    "tf_second_session": tensorflow_sample(
        "capacity", GIB, FULL, banner("15.20GiB") + banner("700.00MiB"), style="1.4"
    ),
    "tf_could_not_grow": tensorflow_sample("other_process", GIB, [GIB] * 4, GROWTH_REFUSED, limit=15 * GIB),
    "tf_small_pool": tensorflow_sample("undetermined", GIB, [GIB] * 4, logged(CREATED, file="gpu_device.cc")),
    "tf_harmless": Sample(GROWTH_REFUSED + HARMLESS * 2, "none"),
    "tf_pinned": Sample(
        logged("failed to alloc 4096 bytes on host: CUDA_ERROR_UNKNOWN", file="cuda_driver.cc"), "pinned_host", 4096
    ),
    "tf_ram": Sample(traceback(TENSOR.format("9,9").replace("GPU", "CPU") + " by allocator mklcpu"), "undetermined"),
    "jax_solid": jax_sample("capacity", "*" * 100),
    "jax_no_size": jax_sample("undetermined", "*" * 95 + "_" * 5),
    "jax_holes": jax_sample("fragmentation", "*******___" * 10, JAX_POOL.format(60 * GIB)),
    "jax_oversized": jax_sample("oversized_request", "*" + "_" * 99, JAX_POOL.format(2 * GIB)),
}


def prefixed(prefix):
    return lambda text: "".join(prefix + line for line in text.splitlines(True))


def cut_at(width):
    return lambda text: "".join(
        line[at : at + width] + "\n" for line in text.splitlines() for at in range(0, len(line), width)
    )


def word_wrapped(text):
    return "".join(
        part + "\n" for line in text.splitlines() for part in textwrap.wrap(line, 72, break_on_hyphens=False)
    )


MESSES = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "rank": prefixed("[rank3]: "),
    "torchrun": prefixed("[default3]:[rank3]: "),
    "slurm": prefixed(" 3: "),
    "mpirun": prefixed("[1,3]<stderr>:"),
    "ray": prefixed("\x1b[36m(Trainer pid=77, ip=10.0.0.2)\x1b[0m "),
    "ray_without_escapes": prefixed("2025-01-01T00:00:00.000Z [36m(Trainer pid=77)[0m "),
    "vllm": prefixed("(VllmWorker rank=3 pid=77) ERROR 05-08 14:46:12 [worker.py:435] "),
    "quoted": prefixed("> "),
    "unknown_prefix": prefixed("job-17 INFO "),
    "json": lambda text: json.dumps({"level": "error", "text": text}),
    "json_twice": lambda text: json.dumps({"body": json.dumps({"text": text})}),
    "docker": lambda text: "".join(json.dumps({"log": line}) + "\n" for line in text.splitlines(True)),
    "repr": lambda text: f"RemoteError({text!r})",
    "cut_at_80": cut_at(80),
    "cut_at_61": cut_at(61),
    "rank_then_cut": lambda text: cut_at(80)(prefixed("[rank3]: ")(text)),
    "word_wrapped": word_wrapped,
    "progress_bars": lambda text: " 10%|█    | 1/10\r 20%|██   | 2/10\r" + text + "100%|█████| 10/10\n",
    "question": lambda text: f"Help! CUDA out of memory?\nI have 8 GiB and get:\n```\n{text}```\nWhy? Thanks.",
    "no_indent": lambda text: "".join(line.lstrip(" ") for line in text.splitlines(True)),
    "hard_blanks": lambda text: text.replace("iB", "iB\u00a0"),
}
