"""The functions for what the simulator lacks. Each refuses by name."""

from typing import NoReturn

from simgpu.compat.icd.abi import Pointer, routine
from simgpu.driver.errors import Unsupported
from simgpu.driver.objects import Object

# A function that creates an object has the number of its parameters before the error code.
_ABSENT = {
    ("OpenGL or EGL sharing", "use a real driver"): """
        CreateFromGLBuffer:3 CreateFromGLTexture:5 CreateFromGLTexture2D:5 CreateFromGLTexture3D:5
        CreateFromGLRenderbuffer:3 CreateEventFromGLsyncKHR:2 GetGLObjectInfo GetGLTextureInfo
        EnqueueAcquireGLObjects EnqueueReleaseGLObjects GetGLContextInfoKHR CreateFromEGLImageKHR:5
        EnqueueAcquireEGLObjectsKHR EnqueueReleaseEGLObjectsKHR CreateEventFromEGLSyncKHR:3""",
    ("native kernels", "call the function on the host"): "EnqueueNativeKernel",
    ("built-in kernels", "build from source"): "CreateProgramWithBuiltInKernels:4",
    ("SPIR-V", "build from OpenCL C source"): """
        CreateProgramWithIL:3 SetProgramSpecializationConstant SetProgramReleaseCallback""",
    ("pipes", "use a buffer"): "CreatePipe:5 GetPipeInfo",
    ("device-side enqueue", "enqueue from the host"): "SetDefaultDeviceCommandQueue",
    ("timers", "profile events"): "GetDeviceAndHostTimer GetHostTimer",
}


def _define(entry: str, what: str, instead: str) -> None:
    def refuse(*args: int) -> NoReturn:
        raise Unsupported(what, instead)

    name, _, count = entry.partition(":")
    params = {f"argument {number}": Pointer for number in range(int(count or 0))}
    refuse.__annotations__ = params | {"return": Object if count else None}
    routine(refuse, f"cl{name}")


for _reason, _entries in _ABSENT.items():
    for _entry in _entries.split():
        _define(_entry, *_reason)
