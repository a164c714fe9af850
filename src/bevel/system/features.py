"""The instructions of an Arm processor, by LLVM's names.

LLVM itself reads /proc/cpuinfo, which a container or an emulator may hide or take from its host.
"""

import ctypes
import sys

from bevel.system import macos

_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20


def arm_features() -> set[str]:
    return {"neon", "dotprod"} if _has_dot_product() else {"neon"}


def _has_dot_product() -> bool:
    if sys.platform == "darwin":
        return bool(macos.ask("hw.optional.arm.FEAT_DotProd"))
    if sys.platform == "linux":
        return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP)) & _HWCAP_ASIMDDP)
    return False
