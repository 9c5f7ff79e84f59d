"""LLVM for this processor. It comes with the llvmlite wheel, so users need no compiler."""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Callable
from typing import Any

from tailorfed.execute.trace import UntraceableError

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@functools.cache
def vector_unit() -> tuple[int, int]:
    """Returns the bytes in a vector register, and the number of such registers."""
    features = _llvm().get_host_cpu_features()
    if features.get("avx512f"):
        return 64, 32
    if features.get("avx"):
        return 32, 16
    return 16, 16 if features.get("sse2") else 32


class MachineCode:
    """Compiled functions of the form `int64 f(pointer, pointer, int64, int64)`. They release the GIL."""

    def __init__(self, source: str) -> None:
        llvm = _llvm()
        machine = llvm.Target.from_default_triple().create_target_machine(
            cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), opt=2, jit=True
        )
        module = llvm.parse_assembly(source)
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        self._engine = llvm.create_mcjit_compiler(module, machine)
        for symbol in re.findall(r"^declare \S+ @(?!llvm\.)(\w+)", source, re.MULTILINE):
            if not llvm.address_of_symbol(symbol):  # LLVM would end the process
                raise UntraceableError(f"the C library's {symbol} was not found")
        self._engine.finalize_object()
        names = re.findall(r"^define i64 @(\w+)", source, re.MULTILINE)
        self._functions = {name: _SIGNATURE(self._engine.get_function_address(name)) for name in names}

    def function(self, name: str) -> Callable[[int, int, int, int], int]:
        return self._functions[name]


compile_source = functools.lru_cache(maxsize=128)(MachineCode)
