"""What LLVM does to a function: its passes, its options and its code generator."""

from ctypes import c_char_p, pointer, string_at
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from bevel.jit.target import Target

# Part of an object's name. Change it along with the passes or options below.
VERSION = 1


def keep_order(is_kept: bool) -> None:
    """LLVM's scheduler would hoist a tile's loads, and then spill them.

    The option is global, so it must be set back for others in the process who use llvmlite.
    """
    llvm.set_option("bevel", f"-enable-misched={int(not is_kept)}")


def optimized(text: str, target: Target) -> Any:
    """Kernels are vectorized and unrolled as written, so a few cheap passes are enough.

    The module has a context of its own, so any one thread may go on with it.
    """
    module = llvm.parse_assembly(text, llvm.create_context())
    # The context frees its module, and the collector may close the two in either order.
    module._owned = True
    module.triple, module.data_layout = target.triple, str(machine(target).target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    tuning = llvm.create_pipeline_tuning_options()
    passes.run(module, llvm.create_pass_builder(machine(target), tuning))
    return module


def new_machine(target: Target) -> Any:
    """A code generator, which one thread may use at a time."""
    _initialize()
    features = ",".join(f"+{feature}" for feature in sorted(target.features))
    is_scattered = target.system == "windows" and not target.is_exported
    reloc, model = ("static", "large") if is_scattered else ("pic", "small")
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=features, opt=2, reloc=reloc, codemodel=model
    )


machine = cache(new_machine)


def generate(module: Any, generator: Any) -> Any:
    """LLVM's buffer of object code, for `take_bytes`, or else a null pointer.

    This is `emit_object` without the one lock that llvmlite holds over every call. LLVM needs none
    between threads that share neither a context nor a code generator.
    """
    emit = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn
    return emit(generator, module, True, pointer(c_char_p()))


def take_bytes(buffer: Any) -> bytes:
    start, size = ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
    image = string_at(start, size)
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return image


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
