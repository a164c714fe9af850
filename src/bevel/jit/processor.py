"""Asking, in generated code, whether the processor has a target's instructions.

LLVM has no intrinsic for CPUID, and llvmlite assembles only the host's own language. So the two
routines that need particular instructions are given as their bytes.
"""

from bevel.jit.code import Code
from bevel.jit.function import PLACEHOLDER
from bevel.jit.kernel import Kernel
from bevel.jit.target import Target
from bevel.jit.values import BOOL, I64, U32, Vec

_EAX, _EBX, _ECX, _EDX = range(4)
# CPUID's leaf, subleaf, register and bit for each feature, by LLVM's names.
_BITS = {
    "sse2": (1, 0, _EDX, 26),
    "sse3": (1, 0, _ECX, 0),
    "ssse3": (1, 0, _ECX, 9),
    "fma": (1, 0, _ECX, 12),
    "cx16": (1, 0, _ECX, 13),
    "sse4.1": (1, 0, _ECX, 19),
    "sse4.2": (1, 0, _ECX, 20),
    "movbe": (1, 0, _ECX, 22),
    "popcnt": (1, 0, _ECX, 23),
    "osxsave": (1, 0, _ECX, 27),
    "avx": (1, 0, _ECX, 28),
    "f16c": (1, 0, _ECX, 29),
    "bmi": (7, 0, _EBX, 3),
    "avx2": (7, 0, _EBX, 5),
    "bmi2": (7, 0, _EBX, 8),
    "avx512f": (7, 0, _EBX, 16),
    "avx512dq": (7, 0, _EBX, 17),
    "avx512cd": (7, 0, _EBX, 28),
    "avx512bw": (7, 0, _EBX, 30),
    "avx512vl": (7, 0, _EBX, 31),
    "avx512vnni": (7, 0, _ECX, 11),
    "avxvnni": (7, 1, _EAX, 4),
    "avx512bf16": (7, 1, _EAX, 5),
    "sahf": (0x80000001, 0, _ECX, 0),
    "lzcnt": (0x80000001, 0, _ECX, 5),
}
# What LLVM also assumes of the levels x86-64-v2 and, with AVX, x86-64-v3.
_IMPLIED = {"sse3", "cx16", "popcnt", "sahf"}
_IMPLIED_BY_AVX = {"movbe", "lzcnt", "osxsave"}
# Every processor with AVX2 runs PREFETCHW, though the first of them do not say so.
_HARMLESS = {"prfchw"}
# The registers that the system must save, as bits of XCR0.
_YMM_STATE, _ZMM_STATE = 0b110, 0b1110_0110

_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20
_PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE = 43


def _machine_code(name: str, parameters: str, instructions: str) -> Code:
    code = bytes.fromhex(instructions)
    spelled = "".join(f"\\{byte:02X}" for byte in code)
    text = (
        f"define void @{PLACEHOLDER}({parameters}) naked noinline nounwind "
        f'prologue [{len(code)} x i8] c"{spelled}" {{\nunreachable\n}}'
    )
    return Code(name, f"{name}_", text.encode(), ())


def _cpuid(target: Target) -> Code:
    """Takes the address of EAX, EBX, ECX and EDX, which it reads and then overwrites."""
    return _machine_code(
        "cpuid",
        "ptr",
        ("4989C8" if target.system == "windows" else "4989F8")  # mov r8, rcx or rdi
        + "4989D9"  # mov r9, rbx
        + "418B00 418B4808"  # mov eax, [r8]; mov ecx, [r8+8]
        + "0FA2"  # cpuid
        + "418900 41895804 41894808 4189500C"  # the four, to [r8] and on
        + "4C89CB C3",  # mov rbx, r9; ret
    )


# Windows grows a stack only page by page. This touches each of the RAX bytes below the caller's.
STACK_PROBE = _machine_code(
    "stack_probe",
    "",
    "51 50 488D4C2418"  # push rcx; push rax; lea rcx, [rsp+24]
    "483D00100000 7211"  # again: cmp rax, 4096; jb last
    "4881E900100000 8501"  # sub rcx, 4096; test [rcx], eax
    "482D00100000 EBE7"  # sub rax, 4096; jmp again
    "4829C1 8501"  # last: sub rcx, rax; test [rcx], eax
    "58 59 C3",  # pop rax; pop rcx; ret
)


def has_instructions(k: Kernel, target: Target) -> Vec:
    """Whether this processor and its system run the code of `target`."""
    if target.is_x86:
        return _has_x86_features(k, target)
    # Every Arm Mac has the dot product.
    if "dotprod" not in target.features or target.system == "macos":
        return k.constant(True, BOOL)
    if target.system == "windows":
        return k.libc("IsProcessorFeaturePresent", _PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE) != 0
    return k.libc("getauxval", _AT_HWCAP, result=I64) & _HWCAP_ASIMDDP != 0


def _has_x86_features(k: Kernel, target: Target) -> Vec:
    has_avx = "avx" in target.features
    features = (target.features | _IMPLIED | (_IMPLIED_BY_AVX if has_avx else set())) - _HARMLESS
    masks: dict[tuple[int, int, int], int] = {}
    for leaf, subleaf, register, bit in map(_BITS.__getitem__, sorted(features)):
        masks[leaf, subleaf, register] = masks.get((leaf, subleaf, register), 0) | 1 << bit
    registers, routine = k.stack(4, U32), _cpuid(target)

    def ask(leaf: int, subleaf: int, register: int) -> Vec:
        registers[_EAX], registers[_ECX] = leaf, subleaf
        k.function.call(routine, [("ptr", registers.ref)])
        return registers[register]

    has_all = k.variable(k.constant(True, BOOL))
    for (leaf, subleaf, register), mask in masks.items():
        # A leaf beyond the last of its range answers with another's bits.
        exists = ask(leaf & 0x80000000, 0, _EAX) >= leaf
        has_all.value = has_all.value & exists & (ask(leaf, subleaf, register) & mask == mask)
    if has_avx:
        # macOS starts to save the 512-bit registers when a thread first uses one.
        is_wide = "avx512f" in features and target.system != "macos"
        state = _ZMM_STATE if is_wide else _YMM_STATE
        with k.when(has_all.value):
            saved = k.function.external("i64", "llvm.x86.xgetbv", [("i32", "0")])
            has_all.value = Vec(k.function, saved, I64) & state == state
    return has_all.value
