"""Short ways to put integers on a device and get them back."""

import numpy as np
import pyopencl as cl

mf = cl.mem_flags
RGBA_FLOAT = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)


def ints(count):
    return np.arange(count, dtype=np.int32)


def upload(ctx, array, flags=mf.READ_WRITE):
    return cl.Buffer(ctx, flags | mf.COPY_HOST_PTR, hostbuf=array)


def download(queue, buffer, dtype=np.int32):
    array = np.empty(buffer.size // np.dtype(dtype).itemsize, dtype)
    cl.enqueue_copy(queue, array, buffer)
    return array
