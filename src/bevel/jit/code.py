"""Compiling functions to object code."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from hashlib import blake2b
from typing import Any

import llvmlite.binding as llvm

from bevel.jit import store
from bevel.jit.function import PLACEHOLDER, Function
from bevel.jit.target import Target
from bevel.system.process import hold_over_forks


@dataclass(frozen=True)
class Code:
    """One function's object file, named after all that it was made from."""

    name: str
    image: bytes = field(repr=False)
    callees: tuple[Code, ...]


# Part of an object's name. Change it along with the passes or options below.
_PIPELINE = 1
llvm_lock = threading.RLock()
# A child must not inherit LLVM in the middle of another thread's work.
hold_over_forks(llvm_lock)


def compile_function(function: Function, label: str) -> Code:
    target, text = function.target, function.text()
    recipe = (
        _PIPELINE,
        text,
        llvm.llvm_version_info,
        target.triple,
        target.cpu,
        sorted(target.features),
    )
    name = f"{label.strip('_<>')}_{blake2b(repr(recipe).encode(), digest_size=16).hexdigest()}"
    image = store.read("objects", name)
    if image is None:
        with llvm_lock, _as_written():
            image = _machine(target).emit_object(optimized(text.replace(PLACEHOLDER, name), target))
        store.write("objects", name, image)
    return Code(name, image, tuple(function.callees.values()))


@contextmanager
def _as_written() -> Iterator[None]:
    """LLVM's scheduler would hoist a tile's loads, and then spill them.

    The option is global, so it is set back for others in the process who use llvmlite.
    """
    llvm.set_option("bevel", "-enable-misched=false")
    try:
        yield
    finally:
        llvm.set_option("bevel", "-enable-misched=true")


def optimized(text: str, target: Target) -> Any:
    """Kernels are vectorized and unrolled as written, so a few cheap passes are enough."""
    machine = _machine(target)
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


@cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = ",".join(f"+{feature}" for feature in sorted(target.features))
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=features, opt=2, reloc="pic", codemodel="small"
    )
