"""Doubles tensors in place, and a named variable too. usage: client.py NAMESPACE NAME < SOCKET"""
import hashlib, mmap, os, socket, struct, sys
from multiprocessing import resource_tracker, shared_memory

import numpy as np

MESSAGE = struct.Struct("<4s4B26Q")
SPAN, TENSOR = 1, 2
DTYPES = dict(enumerate("u1 i1 u2 i2 u4 i4 u8 i8 f2 f4 f8".split(), 1)) | {13: "?", 14: "c8"}


def parse(message, expected):
    magic, version, kind, dtype, rank, offset, length, *sizes = MESSAGE.unpack(message)
    if (magic, version, kind) != (b"STOW", 1, expected):
        raise ValueError(f"unexpected message: {message[:8]}")
    return dtype, offset, length, sizes[:rank], sizes[12 : 12 + rank]


channel = socket.socket(fileno=0)
message, [fd], _, _ = socket.recv_fds(channel, MESSAGE.size, 1, socket.MSG_WAITALL)
_, start, size, _, _ = parse(message, SPAN)
store = memoryview(mmap.mmap(fd, start + size))[start:]
os.close(fd)

while message := channel.recv(MESSAGE.size, socket.MSG_WAITALL):
    code, offset, length, dims, pitches = parse(message, TENSOR)
    dtype = np.dtype(DTYPES[code])
    strides = (pitches + [dtype.itemsize])[1:]
    tensor = np.ndarray(dims, dtype, store[offset : offset + length], strides=strides)
    tensor *= 2
    channel.sendall(message)

namespace, name = sys.argv[1:]
object_name = f"stowage.{namespace}.{hashlib.sha256(name.encode()).hexdigest()}"
variable = shared_memory.SharedMemory(object_name)
resource_tracker.unregister(f"/{object_name}", "shared_memory")  # or Python unlinks it at exit
np.frombuffer(variable.buf, np.uint8)[:] *= 2
variable.close()
