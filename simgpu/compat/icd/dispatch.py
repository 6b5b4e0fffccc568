"""The table through which the loader calls the driver."""

from __future__ import annotations

import ctypes
import functools

from simgpu.compat.icd import abi, api, handles  # noqa: F401 - `api` defines the routines
from simgpu.compat.icd.abi import Pointer, routine
from simgpu.driver.devices import Platform

# The order of `cl_icd_dispatch`, without the prefix. A dash is a function for Windows.
_TABLE = """
    GetPlatformIDs GetPlatformInfo GetDeviceIDs GetDeviceInfo CreateContext CreateContextFromType
    RetainContext ReleaseContext GetContextInfo CreateCommandQueue RetainCommandQueue
    ReleaseCommandQueue GetCommandQueueInfo SetCommandQueueProperty CreateBuffer CreateImage2D
    CreateImage3D RetainMemObject ReleaseMemObject GetSupportedImageFormats GetMemObjectInfo
    GetImageInfo CreateSampler RetainSampler ReleaseSampler GetSamplerInfo CreateProgramWithSource
    CreateProgramWithBinary RetainProgram ReleaseProgram BuildProgram UnloadCompiler GetProgramInfo
    GetProgramBuildInfo CreateKernel CreateKernelsInProgram RetainKernel ReleaseKernel SetKernelArg
    GetKernelInfo GetKernelWorkGroupInfo WaitForEvents GetEventInfo RetainEvent ReleaseEvent
    GetEventProfilingInfo Flush Finish EnqueueReadBuffer EnqueueWriteBuffer EnqueueCopyBuffer
    EnqueueReadImage EnqueueWriteImage EnqueueCopyImage EnqueueCopyImageToBuffer
    EnqueueCopyBufferToImage EnqueueMapBuffer EnqueueMapImage EnqueueUnmapMemObject
    EnqueueNDRangeKernel EnqueueTask EnqueueNativeKernel EnqueueMarker EnqueueWaitForEvents
    EnqueueBarrier GetExtensionFunctionAddress CreateFromGLBuffer CreateFromGLTexture2D
    CreateFromGLTexture3D CreateFromGLRenderbuffer GetGLObjectInfo GetGLTextureInfo
    EnqueueAcquireGLObjects EnqueueReleaseGLObjects GetGLContextInfoKHR - - - - - -
    SetEventCallback CreateSubBuffer SetMemObjectDestructorCallback CreateUserEvent
    SetUserEventStatus EnqueueReadBufferRect EnqueueWriteBufferRect EnqueueCopyBufferRect
    CreateSubDevicesEXT RetainDeviceEXT ReleaseDeviceEXT CreateEventFromGLsyncKHR CreateSubDevices
    RetainDevice ReleaseDevice CreateImage CreateProgramWithBuiltInKernels CompileProgram
    LinkProgram UnloadPlatformCompiler GetKernelArgInfo EnqueueFillBuffer EnqueueFillImage
    EnqueueMigrateMemObjects EnqueueMarkerWithWaitList EnqueueBarrierWithWaitList
    GetExtensionFunctionAddressForPlatform CreateFromGLTexture - - - - - - - - - -
    CreateFromEGLImageKHR EnqueueAcquireEGLObjectsKHR EnqueueReleaseEGLObjectsKHR
    CreateEventFromEGLSyncKHR CreateCommandQueueWithProperties CreatePipe GetPipeInfo SVMAlloc
    SVMFree EnqueueSVMFree EnqueueSVMMemcpy EnqueueSVMMemFill EnqueueSVMMap EnqueueSVMUnmap
    CreateSamplerWithProperties SetKernelArgSVMPointer SetKernelExecInfo GetKernelSubGroupInfoKHR
    CloneKernel CreateProgramWithIL EnqueueSVMMigrateMem GetDeviceAndHostTimer GetHostTimer
    GetKernelSubGroupInfo SetDefaultDeviceCommandQueue SetProgramReleaseCallback
    SetProgramSpecializationConstant CreateBufferWithProperties CreateImageWithProperties
    SetContextDestructorCallback
"""
NAMES = [None if name == "-" else f"cl{name}" for name in _TABLE.split()]
_BY_NAME = (
    b"clIcdGetPlatformIDsKHR",
    b"clGetPlatformInfo",
    b"clGetKernelSubGroupInfoKHR",
    b"clGetExtensionFunctionAddress",
)


@functools.cache
def _function(name: str) -> int:
    each = abi.ROUTINES[name]
    callback = ctypes.CFUNCTYPE(each.c_result, *each.c_params)(each.__call__)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))  # C may call it until the very end
    return ctypes.cast(callback, ctypes.c_void_p).value or 0


def address_of(name: bytes) -> int:
    return _function(name.decode()) if name in _BY_NAME else 0


@routine
def clGetExtensionFunctionAddress(name: Pointer) -> Pointer:
    return name and address_of(ctypes.string_at(name))


@routine
def clGetExtensionFunctionAddressForPlatform(platform: Platform, name: Pointer) -> Pointer:
    return clGetExtensionFunctionAddress(name)


class _Table:
    """When Python drops this, the table is left with a C function that only returns success.

    That is the last that Python does. The static destructors of libraries run later still.
    """

    def __init__(self) -> None:
        self._entries = (ctypes.c_size_t * len(NAMES)).from_address(handles.TABLE)
        self._entries[:] = [_function(name) if name else 0 for name in NAMES]
        self._inert = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value or 0

    def __del__(self) -> None:
        self._entries[:] = [self._inert] * self._entries._length_


@functools.cache
def fill() -> object:
    """Fill the table, unless that has been done."""
    return _Table()
