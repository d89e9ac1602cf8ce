"""One copy on the device: of bytes, of rectangles, or between an image and a buffer."""

cimport cython

from .allocator cimport ImageType
from .opencl cimport api, check
from .operations cimport Operand
from .rectangles cimport Side, rectangles_between

from ..errors import ResizedError


cdef bint can_copy(Handle target, Handle source) except -1:
    """Return whether the driver copies between these with no temporary."""
    if target.image is not None:
        return holds_pixels(source, target.image)
    if source.image is not None:
        if target.offset and not target.state.traits.copies_images_to_offsets:
            return False
        return holds_pixels(target, source.image)
    if not target.shares_block_with(source):
        return True
    # Within one buffer, OpenCL takes only rectangles of equal pitches that don't overlap.
    return target.is_linear() and source.is_linear() and not target.span_meets(source)


cdef bint holds_pixels(Handle handle, ImageType image) except -1:
    cdef size_t pixels = image.description.width * image.description.height
    pixels *= image.description.depth
    return handle.is_linear() and not handle.offset % (handle.layout.nbytes // pixels or 1)


@cython.no_gc
cdef class Copy(Operation):
    """Copies from its second operand to its first."""

    cdef bint overwrites(self, Operand operand) noexcept:
        return operand is self.first and not self.last_part

    cdef tuple label(self):
        nbytes = self.nbytes if self.rectangles is None else self.rectangles.bytes_of_each()
        return "copy", "copy", nbytes

    cdef enqueue(self, Command command, WaitList waits):
        if self.first.handle.image is None and self.last.handle.image is None:
            self.copy_bytes(command, waits)
        else:
            self.copy_pixels(command, waits)
        command.hold(self.keep, None)

    cdef copy_bytes(self, Command command, WaitList waits):
        cdef Operand target = self.first, source = self.last
        cdef Rectangles rectangles = self.rectangles
        cdef int64_t nbytes = self.nbytes
        cdef Side to, from_
        to.start, from_.start, to.row_pitch = target.start, source.start, 0
        if rectangles is not None:
            to = rectangles.side(0, target.start, self.part)
            from_ = rectangles.side(1, source.start, self.part)
            nbytes = rectangles.region[0]
        if to.row_pitch:
            code = api.EnqueueCopyBufferRect(
                self.queue.queue, source.mem, target.mem, from_.origin, to.origin,
                rectangles.region, from_.row_pitch, from_.slice_pitch, to.row_pitch, to.slice_pitch,
                waits.count, waits.events, &command.event,
            )
        else:
            code = api.EnqueueCopyBuffer(
                self.queue.queue, source.mem, target.mem, from_.start, to.start, nbytes,
                waits.count, waits.events, &command.event,
            )
        check(code, "clEnqueueCopyBufferRect" if to.row_pitch else "clEnqueueCopyBuffer")

    cdef copy_pixels(self, Command command, WaitList waits):
        cdef Operand target = self.first, source = self.last
        cdef bint to_image = target.handle.image is not None
        cdef ImageType image = target.handle.image if to_image else source.handle.image
        cdef size_t[3] origin = [0, 0, 0], region
        image.measure(region)
        if to_image:
            code = api.EnqueueCopyBufferToImage(
                self.queue.queue, source.mem, target.mem, source.start, origin, region,
                waits.count, waits.events, &command.event,
            )
        else:
            code = api.EnqueueCopyImageToBuffer(
                self.queue.queue, source.mem, target.mem, origin, region, target.start,
                waits.count, waits.events, &command.event,
            )
        check(code, "clEnqueueCopyBufferToImage" if to_image else "clEnqueueCopyImageToBuffer")


cdef Copy new_copy(Handle target, Handle source, Queue queue, list gates, keep, str subject):
    """Return a copy between handles that `can_copy` allows. An error names `subject`."""
    cdef Copy copy = Copy.__new__(Copy)
    copy.begin(target.state, queue, gates)
    copy.use(target, target.layout, True, "")
    copy.use(source, source.layout, False, subject)
    copy.nbytes, copy.keep = target.layout.nbytes, keep
    if target.layout.shape != source.layout.shape:
        raise ResizedError(ResizedError.TEXT)
    copy.rectangles = rectangles_between(target.layout, target.strides, source.strides)
    if copy.rectangles is not None:
        copy.last_part = copy.rectangles.count - 1
    return copy
