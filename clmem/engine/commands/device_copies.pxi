# One copy on the device: of bytes, of elements with gaps, or between an image and a buffer.

# The words that a work item copies. A GPU wants neighbouring items on neighbouring bytes.
cdef int64_t CPU_RUN = 4096, GPU_RUN = 4
cdef int64_t WIDEST_WORD = 16
# Other code's memory may be a host array's, which need not be aligned as a vector must.
cdef int64_t WIDEST_FOREIGN_WORD = 8


cdef bint can_copy(Handle target, Handle source) except -1:
    """Return whether one command copies between these, with no temporary."""
    if target.image is not None:
        return holds_pixels(source, target.image)
    if source.image is not None:
        if target.offset and not target.state.traits.copies_images_to_offsets:
            return False
        return holds_pixels(target, source.image)
    return not (target.shares_block_with(source) and target.span_meets(source))


cdef bint holds_pixels(Handle handle, ImageType image) except -1:
    cdef size_t pixels = image.description.width * image.description.height
    pixels *= image.description.depth
    return handle.is_linear() and not handle.offset % (handle.layout.nbytes // pixels or 1)


@cython.no_gc
cdef class Copy(Operation):
    """Copies from its second operand to its first."""

    # None if neither side has gaps. Then `nbytes` are copied.
    cdef StridedKernel kernel
    cdef int64_t nbytes
    # What must live until it ends.
    cdef object keep

    cdef bint overwrites(self, Operand operand) noexcept:
        return operand is self.first and not operand.handle.is_strided()

    cdef tuple label(self):
        return "copy", "copy", self.nbytes

    cdef enqueue(self, Command command, WaitList waits):
        if self.kernel is not None:
            self.copy_elements(command, waits)
        elif self.first.handle.image is None and self.last.handle.image is None:
            self.copy_bytes(command, waits)
        else:
            self.copy_pixels(command, waits)
        command.hold(self.keep, None)

    cdef copy_bytes(self, Command command, WaitList waits):
        cdef Operand target = self.first, source = self.last
        code = api.EnqueueCopyBuffer(
            self.queue.queue, source.mem, target.mem, source.start, target.start, self.nbytes,
            waits.count, waits.events, waits.event,
        )
        check(code, "clEnqueueCopyBuffer")

    cdef copy_elements(self, Command command, WaitList waits):
        cdef Operand target = self.first, source = self.last
        cdef bint is_foreign = target.block is None or source.block is None
        cdef Walk walk
        walk_bytes(&walk, target.layout, target.handle.strides, source.handle.strides)
        walk.to, walk.from_ = target.start, source.start
        widen_words(&walk, WIDEST_FOREIGN_WORD if is_foreign else WIDEST_WORD)
        walk.run = (
            CPU_RUN if self.state.traits.is_cpu else min(GPU_RUN, WIDEST_WORD // walk.word_size)
        )
        launch_walk(
            self, self.kernel.copy, self.kernel.group_size, target.mem, source.mem, &walk, waits
        )

    cdef copy_pixels(self, Command command, WaitList waits):
        cdef Operand target = self.first, source = self.last
        cdef bint to_image = target.handle.image is not None
        cdef ImageType image = target.handle.image if to_image else source.handle.image
        cdef size_t[3] origin = [0, 0, 0], region
        image.measure(region)
        if to_image:
            code = api.EnqueueCopyBufferToImage(
                self.queue.queue, source.mem, target.mem, source.start, origin, region,
                waits.count, waits.events, waits.event,
            )
        else:
            code = api.EnqueueCopyImageToBuffer(
                self.queue.queue, source.mem, target.mem, origin, region, target.start,
                waits.count, waits.events, waits.event,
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
    if target.strides is not None or source.strides is not None:
        copy.kernel = strided_kernel_of(target)
    return copy
