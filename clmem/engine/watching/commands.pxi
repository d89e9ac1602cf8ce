# The one table of pyopencl's commands: which memory each of them reads and writes.


@cython.final
@cython.internal
cdef class MemoryUse:
    """`nbytes` of a buffer, which lie between two offsets. Those are 0 for other memory."""

    cdef readonly object memory, start, end, nbytes
    cdef readonly bint is_written


cdef MemoryUse use_of(memory, bint is_written, start, nbytes, extent):
    cdef MemoryUse use = MemoryUse.__new__(MemoryUse)
    use.memory, use.is_written, use.nbytes = memory, is_written, nbytes
    use.start = PyNumber_Index(start)
    use.end = use.start + extent
    return use


cdef MemoryUse use_of_bytes(memory, bint is_written, start, nbytes):
    nbytes = PyNumber_Index(nbytes)
    return use_of(memory, is_written, start, nbytes, nbytes)


cdef MemoryUse use_of_rectangle(memory, bint is_written, origin, region, pitches):
    (x, y, z), (width, height, depth) = padded(origin, 3, 0), padded(region, 3, 1)
    row, plane = padded(() if pitches is None else pitches, 2, 0)
    row = row or width
    plane = plane or height * row
    extent = width + (height - 1) * row + (depth - 1) * plane
    return use_of(memory, is_written, x + y * row + z * plane, width * height * depth, extent)


cdef MemoryUse use_of_pixels(image, bint is_written, region):
    nbytes = math.prod(padded(region, 3, 1)) * image.get_image_info(cl.image_info.ELEMENT_SIZE)
    return use_of(image, is_written, 0, nbytes, 0)


cdef list padded(values, Py_ssize_t length, filler):
    return [PyNumber_Index(value) for value in values] + [filler] * (length - len(values))


cdef host_bytes(host):
    return host.nbytes if cnp.PyArray_Check(host) else memoryview(host).nbytes


cdef size_of(memory):
    return memory.get_info(MEM_SIZE)


class Commands:
    """Each function has the parameters of pyopencl's, and returns the command's uses.

    Its name starts with the command's name in a timeline. A kernel's uses are not known.
    """

    def read_buffer(queue, mem, hostbuf, src_offset=0, *_, **__):
        return [use_of_bytes(mem, False, src_offset, host_bytes(hostbuf))]

    def write_buffer(queue, mem, hostbuf, dst_offset=0, *_, **__):
        return [use_of_bytes(mem, True, dst_offset, host_bytes(hostbuf))]

    def copy_buffer(queue, src, dst, byte_count=-1, src_offset=0, dst_offset=0, *_, **__):
        count = min(size_of(src), size_of(dst)) if byte_count < 0 else byte_count
        source = use_of_bytes(src, False, src_offset, count)
        return [source, use_of_bytes(dst, True, dst_offset, count)]

    def fill_buffer(queue, mem, pattern, offset, size, *_, **__):
        return [use_of_bytes(mem, True, offset, size)]

    def map_buffer(queue, buf, flags, offset, shape, dtype, *_, **__):
        count = math.prod(padded(shape if is_iterable(shape) else [shape], 0, 1))
        nbytes = count * np.dtype(dtype).itemsize
        return [use_of_bytes(buf, flags != cl.map_flags.READ, offset, nbytes)]

    def read_buffer_rect(
        queue, mem, hostbuf, buffer_origin, host_origin, region, buffer_pitches=None, *_, **__
    ):
        return [use_of_rectangle(mem, False, buffer_origin, region, buffer_pitches)]

    def write_buffer_rect(
        queue, mem, hostbuf, buffer_origin, host_origin, region, buffer_pitches=None, *_, **__
    ):
        return [use_of_rectangle(mem, True, buffer_origin, region, buffer_pitches)]

    def copy_buffer_rect(
        queue, src, dst, src_origin, dst_origin, region, src_pitches=None, dst_pitches=None, *_,
        **__,
    ):
        source = use_of_rectangle(src, False, src_origin, region, src_pitches)
        return [source, use_of_rectangle(dst, True, dst_origin, region, dst_pitches)]

    def read_image(queue, mem, origin, region, *_, **__):
        return [use_of_pixels(mem, False, region)]

    def write_image(queue, mem, origin, region, *_, **__):
        return [use_of_pixels(mem, True, region)]

    def copy_image(queue, src, dest, src_origin, dest_origin, region, *_, **__):
        return [use_of_pixels(src, False, region), use_of_pixels(dest, True, region)]

    def fill_image(queue, mem, color, origin, region, *_, **__):
        return [use_of_pixels(mem, True, region)]

    def map_image(queue, img, flags, origin, region, *_, **__):
        return [use_of_pixels(img, flags != cl.map_flags.READ, region)]

    def copy_image_to_buffer(queue, src, dest, origin, region, offset, *_, **__):
        source = use_of_pixels(src, False, region)
        return [source, use_of_bytes(dest, True, offset, source.nbytes)]

    def copy_buffer_to_image(queue, src, dest, offset, origin, region, *_, **__):
        target = use_of_pixels(dest, True, region)
        return [use_of_bytes(src, False, offset, target.nbytes), target]

    def copy_svm(queue, is_blocking, dst, src, wait_for=None, byte_count=None):
        count = min(dst.size, src.size) if byte_count is None else byte_count
        return [use_of(src, False, 0, count, 0), use_of(dst, True, 0, count, 0)]

    def fill_svm(queue, dst, pattern, byte_count=None, *_, **__):
        return [use_of(dst, True, 0, dst.size if byte_count is None else byte_count, 0)]


def uses_function(str command):
    """Return the function of `Commands` for pyopencl's name of a command, or None."""
    name = {"svm_memcpy": "copy_svm", "svm_memfill": "fill_svm"}.get(command, command)
    return vars(Commands).get(name)


cdef list uses_in(function, list args, dict kwargs):
    """Return none where they cannot be told. If the arguments are wrong, pyopencl will say so."""
    try:
        return function(*args, **kwargs)
    except (AttributeError, TypeError, ValueError, cl.Error):
        return []
