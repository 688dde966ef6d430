"""Writes the stand-in libraries' exported functions, from CUDA's own headers.

Each export `cuName_v2_ptsz(args)` forwards to the overload `api::Name(args)`. That is declared weak, so one
definition serves every version with the same arguments, and a call that has none fails by name.

usage: generate.py driver|runtime|cupti|cublas COMPILER INCLUDE_DIR OUTPUT
"""

import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

SUFFIXES = re.compile(r"(\w+?)(?:_v(\d+))?(_pt[sd][zs])?")
NEEDS_NO_INIT = {
    "cuInit",
    "cuDriverGetVersion",
    "cuGetProcAddress",
    "cuGetErrorName",
    "cuGetErrorString",
    "cuLogsRegisterCallback",
}
BLAS_ROUTINES = """
    asum axpy casum cnrm2 copy dgmm dot dotc dotu drot dscal geam gelsBatched gemm gemmBatched gemmEx gemmStridedBatched
    gemv gemvStridedBatched geqrfBatched ger gerc geru getrfBatched getrsBatched hemm hemv her her2 her2k herk nrm2 rot
    rotg rotm rotmg scal srot sscal swap symm symv syr syr2 syr2k syrk syrkx trmm trmv trsm trsmBatched trsv zasum znrm2
"""
# PyTorch's wheels import these, and bind them when they load.
CUBLAS_UNSIMULATED = """
    AtomicsMode EmulationSpecialValuesSupport EmulationStrategy EnvironmentMode FixedPointEmulationMantissaBitOffset
    FixedPointEmulationMantissaControl FixedPointEmulationMaxMantissaBitCount MatrixAsync VectorAsync
"""


def split_name(name: str) -> tuple[str, int, bool]:
    """cuMemcpyHtoD_v2_ptds gives ("cuMemcpyHtoD", 2, True)."""
    match = SUFFIXES.fullmatch(name)
    assert match
    return match[1], int(match[2] or 1), bool(match[3])


@dataclass
class Function:
    name: str
    parameters: str

    @property
    def arguments(self) -> str:
        return ", ".join(re.findall(r"(\w+)\s*(?:\[\w*\])?\s*(?:,|$)", self.parameters))


def preprocess(compiler: str, header: Path, *flags: str) -> str:
    command = [compiler, "-E", "-P", "-xc", f"-I{header.parent}", *flags, str(header)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def find_functions(source: str, result: str) -> list[Function]:
    found = dict(re.findall(rf"\b{result}\s+(cu\w+)\s*\(([^()]*)\)\s*;", source))
    return [Function(name, "" if text.strip() == "void" else " ".join(text.split())) for name, text in found.items()]


def export(function: Function, result: str, prefix: str, set_up: str) -> str:
    target = split_name(function.name)[0].removeprefix(prefix)
    parameters = function.parameters
    overload = f"static_cast<{result} (*)({parameters})>(api::{target})"
    return f"""
namespace api {{ [[gnu::weak, gnu::visibility("hidden")]] {result} {target}({parameters}); }}
extern "C" {result} {function.name}({parameters}) {{
  {set_up}
  return call.Run({overload}{", " if parameters else ""}{function.arguments});
}}"""


def name_table(signature: str, source: str, pattern: str) -> str:
    """A function from an enumerator's value to the part of its name that `pattern` captures."""
    names = {int(value): name for name, value in re.findall(rf"\b{pattern}\s*=\s*(\d+)", source)}
    cases = "".join(f'    case {value}: return "{name}";\n' for value, name in names.items())
    return f"const char* {signature} {{\n  switch (value) {{\n{cases}    default: return nullptr;\n  }}\n}}"


def entry_points(functions: list[Function], typedefs: str) -> str:
    """Pairs each export with the CUDA version that introduced it, which only the typedefs' names give."""
    versions = defaultdict(set)
    for name in re.findall(r"\*\s*PFN_(cu\w+)\s*\)", typedefs):
        base, version, per_thread = split_name(name)
        versions[base, per_thread].add(version)
    exports = defaultdict(list)
    for function in sorted(functions, key=lambda function: split_name(function.name), reverse=True):
        base, _, per_thread = split_name(function.name)
        exports[base, per_thread].append(function.name)
    rows = [
        f'  {{"{base}", {version}, {int(per_thread)}, reinterpret_cast<void*>(&sim::driver::{name})}},\n'
        for (base, per_thread), names in exports.items()
        for name, version in zip(names, sorted(versions[base, per_thread], reverse=True), strict=False)
    ]
    return f"""std::span<const EntryPoint> EntryPoints() {{
static const EntryPoint table[] = {{\n{"".join(rows)}}};
return table;
}}"""


def driver(compiler: str, include: Path) -> list[str]:
    source = preprocess(compiler, include / "cudaTypedefs.h", "-D__CUDA_API_VERSION_INTERNAL")
    functions = find_functions(source, "CUresult")
    ids = dict(
        re.findall(r"CUPTI_DRIVER_TRACE_CBID_(cu\w+)\s*=\s*(\d+)", (include / "cupti_driver_cbid.h").read_text())
    )
    lines = ['#include "tests/sim/driver/call.h"', "namespace sim::driver {"]
    for function in functions:
        base, _, per_thread = split_name(function.name)
        # CUPTI's parameter struct for a call is its arguments in order.
        fields = "".join(f"{field}; " for field in function.parameters.split(", ") if field)
        flags = f"{int(per_thread)}, {int(base not in NEEDS_NO_INIT)}"
        set_up = f"""struct {{ {fields}}} traced{{{function.arguments}}};
  Call call("{function.name}", {ids.get(function.name, 0)}, &traced, {flags});"""
        lines.append(export(function, "CUresult", "cu", set_up))
    return [
        *lines,
        entry_points(functions, source),
        name_table("ErrorName(CUresult value)", source, r"(CUDA_SUCCESS|CUDA_ERROR_\w+)"),
        "}",
    ]


def runtime(compiler: str, include: Path) -> list[str]:
    header = include / "cuda_runtime_api.h"
    source = preprocess(compiler, header) + preprocess(compiler, header, "-DCUDA_API_PER_THREAD_DEFAULT_STREAM")
    lines = ['#include "tests/sim/runtime/runtime.h"', "namespace sim::runtime {"]
    for function in find_functions(source, "cudaError_t"):
        set_up = f'Call call("{function.name}", {int(split_name(function.name)[2])});'
        lines.append(export(function, "cudaError_t", "cuda", set_up))
    return [*lines, name_table("ErrorName(cudaError_t value)", source, r"(cudaSuccess|cudaError\w+)"), "}"]


def cupti(compiler: str, include: Path) -> list[str]:
    source = "".join(preprocess(compiler, include / name) for name in ("cupti.h", "cupti_events.h", "cupti_metrics.h"))
    lines = ['#include "tests/sim/cupti/cupti.h"', "namespace sim::cupti {"]
    for function in find_functions(source, "CUptiResult"):
        set_up = f'Call call("{function.name}", __builtin_return_address(0));'
        lines.append(export(function, "CUptiResult", "cupti", set_up))
    return [
        *lines,
        name_table("ErrorName(CUptiResult value)", source, r"(CUPTI_SUCCESS|CUPTI_ERROR_\w+)"),
        name_table("DriverCallName(uint32_t value)", source, r"CUPTI_DRIVER_TRACE_CBID_(cu\w+)"),
        name_table("RuntimeCallName(uint32_t value)", source, r"CUPTI_RUNTIME_TRACE_CBID_(_*cu\w+)"),
        "}",
    ]


def cublas(_compiler: str, _include: Path) -> list[str]:
    """There is no header to read, so the names follow BLAS's scheme. Some of them exist only here."""
    routines = [kind + name for kind in "SDCZ" for name in BLAS_ROUTINES.split()]
    routines += [f"I{kind}{name}" for kind in "sdcz" for name in ("amax", "amin")]
    routines += ["DotEx", "GemmEx", "GemmBatchedEx", "GemmStridedBatchedEx"]
    names = [f"cublas{routine}{suffix}" for routine in routines for suffix in ("", "_64", "_v2", "_v2_64")]
    others = [f"cublas{verb}{noun}" for verb in ("Get", "Set") for noun in CUBLAS_UNSIMULATED.split()]
    return [
        *(f"int {name}(const Handle* handle) {{ return Launch(handle); }}" for name in names),
        *(f"int {name}() {{ return NotSimulated(__func__); }}" for name in others),
    ]


if __name__ == "__main__":
    library, compiler, include, output = sys.argv[1:]
    generate = {"driver": driver, "runtime": runtime, "cupti": cupti, "cublas": cublas}[library]
    Path(output).write_text("\n".join(generate(compiler, Path(include))) + "\n")
