"""Every public operation, as a step on a `model.Model` that makes its own random choices."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

import clmem

OPERATIONS = {}
# Those in which other code enqueues commands.
UNSEEN = ("lend", "use_lent", "borrow", "run_while_borrowed", "lent_arithmetic", "apply")
# In elements. Few sizes, so that blocks are reused, on both sides of each transfer route's bound.
SIZES = (0, 1, 250, 256, 256, 256, 256, 1000, 1024, 1024, 5000, 36000)
NEVER_WAITS = 16 << 10
LINEAR = ("buffer", "view")
# Of a buffer's last 240 elements, so that some end at their block's last byte.
TILES = (
    *(np.s_[1:3, 2:5, 3:], np.s_[..., 4], np.s_[2, :, 1:9], np.s_[1:, 1:, 9]),
    *(np.s_[::-1], np.s_[1::2, ::-2, ::3], np.s_[..., 1::2]),
)
HANDLES = (*LINEAR, "pitched", "image")


def operation(function):
    OPERATIONS[function.__name__] = function
    return function


def pick(model, *kinds, written=False):
    """Return an item of one of `kinds`, most often a recent one. Makes one if there is none."""
    found = [x for x in model.items if x.kind in kinds and (x.known.any() or not written)]
    if not found:
        return lend(model) if kinds == ("lent",) else upload(model, size=256)
    return model.random.choice(found[-2:] if model.chance() else found)


def new_size(model):
    size = model.random.choice(SIZES)
    model.expect_allocation(4 * size)
    return size


def host_values(model, shape):
    """Return an ordinary, a strided or a pinned array, for a call that may wait if it is big."""
    values = model.values(shape)
    model.expect_staging()
    if values.nbytes > NEVER_WAITS:
        model.expect_wait()
    if model.chance(0.2):
        return model.pin(values)
    return values[::-1] if model.chance(0.2) else values


@operation
def empty(model):
    size = new_size(model)
    model.add("buffer", model.pool.empty(size, np.int32, queue=model.queue()), size)


@operation
def zeros(model):
    size = new_size(model)
    item = model.add("buffer", model.pool.zeros(size, np.int32, queue=model.queue()), size)
    item.known[...] = True


@operation
def upload(model, size=None):
    array = host_values(model, size or new_size(model))
    model.expect_allocation(array.nbytes)
    item = model.add("buffer", model.pool.upload(array, queue=model.queue()), array.shape)
    item.values[...], item.known[...] = array, True
    array[...] = -1
    return item


@operation
def pitched(model):
    shape = model.random.choice([(2, 5), (8, 100), (40, 130)])
    model.expect_allocation(shape[0] * 1024)
    write(model, model.add("pitched", model.pool.pitched(shape, "i4", queue=model.queue()), shape))


@operation
def image(model):
    shape = model.random.choice([(4, 16), (4, 16), (40, 32)])
    model.expect_allocation(16 * shape[0] * shape[1])
    format = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.SIGNED_INT32)
    handle = model.pool.image(shape, format, queue=model.queue())
    write(model, model.add("image", handle, (*shape, 4)))


@operation
def scope(model):
    values = model.values(256)
    model.expect_allocation(2 * values.nbytes)
    model.expect_staging()
    with model.pool.scope() as scope:
        spare = scope.upload(values, queue=model.queue())
        kept = scope.empty(256, np.int32, queue=model.queue())
        kept.copy_from(spare, **model.options())
        scope.keep(kept)
    item = model.add("buffer", kept, 256)
    item.values[...], item.known[...] = values, True
    model.dead.append(spare)


@operation
def view(model):
    item = pick(model, *LINEAR)
    rows = slice(model.random.choice([0, 3, 128]), model.random.choice([None, 131, 256]))
    part = model.add("view", item.handle[rows], item.values[rows].shape)
    part.values, part.known = item.values[rows], item.known[rows]
    part.parent = item.parent or item
    return part


@operation
def write(model, item=None):
    item, options = item or pick(model, *HANDLES), model.options()
    array = host_values(model, item.values.shape)
    with item.becoming(array):
        item.handle.write(array, **options)
    array[...] = -1


@operation
def read(model):
    item, options = pick(model, *HANDLES, written=True), model.options()
    out = host_values(model, item.values.shape) if model.chance() else None
    model.expect_wait()
    item.assert_matches(item.handle.read(out, **options))


@operation
def write_async(model):
    item = pick(model, *HANDLES)
    array = model.values(item.values.shape)
    array = model.pin(array) if model.chance() else array
    with item.becoming(array):
        item.handle.write_async(array, **model.options())


@operation
def read_async(model, item=None):
    item = item or pick(model, *HANDLES, written=True)
    out = model.values(item.values.shape)
    out = model.pin(out) if model.chance() else out
    event = item.handle.read_async(out, **model.options())
    if model.chance(0.8):
        model.reads.append((event, out, item.snapshot()))


@operation
def fill(model):
    item, value = pick(model, *LINEAR, "pitched"), model.number()
    with item.becoming(value):
        item.handle.fill(value, **model.options())


@operation
def copy_from(model):
    source, target = pick(model, *LINEAR, written=True), pick(model, *LINEAR)
    size = min(source.values.size, target.values.size)
    if source.known[:size].any():
        model.expect_allocation(4 * size)
        values, known = target.values.copy(), target.known.copy()
        values[-size:], known[-size:] = source.values[:size], source.known[:size]
        with target.becoming(values, known):
            target.handle[-size:].copy_from(source.handle[:size], **model.options())


def launch(model, kernel, size, *arguments, **options):
    if model.is_checking:
        model.open_gates()
    # The pool that built the program is closed, so a call needs a buffer to find another by.
    if model.chance(0.7) and any(isinstance(x, clmem.Buffer | cl.Buffer) for x in arguments):
        model.program[kernel](size, *arguments, **options)
    else:
        model.pool.run(model.program[kernel], size, *arguments, **options)


def launchable(model, *, written=False):
    """Return a whole buffer, and all or a part of it for a kernel."""
    item = pick(model, "buffer", written=written)
    start = model.random.choice([1, model.pool.alignment // 4])
    if item.values.size > start and model.chance(0.4):
        model.expect_allocation(2 * item.nbytes)
        return item, item.handle[start:], slice(start, None)
    return item, item.handle, slice(None)


@operation
def run_in_place(model):
    item, handle, rows = launchable(model)
    kernel, number = model.random.choice(["add", "set"]), model.number()
    values, known = item.values.copy(), item.known.copy()
    values[rows] = number + (values[rows] if kernel == "add" else 0)
    known[rows] |= kernel == "set"
    with item.becoming(values, known):
        options = model.options() if model.chance() else {}
        launch(model, kernel, handle.size, handle, number, **options)


@operation
def run_copy(model):
    (source, x, x_rows), (target, y, y_rows) = launchable(model, written=True), launchable(model)
    if source is not target:
        size = min(x.size, y.size)
        values, known = target.values.copy(), target.known.copy()
        values[y_rows][:size] = source.values[x_rows][:size]
        known[y_rows][:size] = source.known[x_rows][:size]
        with target.becoming(values, known):
            launch(model, "copy", size, x, y, queue=model.queue() or x.queue)


def tile(model):
    """Return an item, a strided view of it, and a function that takes that part of an array."""
    item = pick(model, "buffer", written=True)
    if item.values.size < 240:
        item = upload(model, size=256)
    index = model.random.choice(TILES)

    def part(array):
        return array[-240:].reshape(4, 6, 10)[index]

    model.expect_allocation(2048)
    return item, part(item.handle), part


@operation
def change_tile(model):
    (item, view, part), number, options = tile(model), model.number(), model.options()
    how = model.random.choice(["write", "fill", "add", "add"])
    array = host_values(model, view.shape) if how == "write" else number
    values, known = item.values.copy(), item.known.copy()
    part(values)[...] = array + (part(values) if how == "add" else 0)
    part(known)[...] |= how != "add"
    with item.becoming(values, known):
        if how == "add":
            launch(model, "add", view.size, view, number, **options)
        else:
            getattr(view, how)(array, **options)


@operation
def copy_tile(model):
    (item, view, part), options = tile(model), model.options()
    copy = view.copy(**options).reshape(-1) if model.chance() else view
    model.expect_wait()
    known = part(item.known)
    assert np.array_equal(copy.read().reshape(view.shape)[known], part(item.values)[known])


@operation
def copy_image(model):
    image = pick(model, "image", written=True)
    model.expect_allocation(2 * image.nbytes)
    with model.pool.empty_like(image.handle) as pixels:
        pixels.copy_from(image.handle, **model.options())
        with image.becoming(image.values, image.known):
            image.handle.copy_from(pixels, **model.options())


@operation
def run_with_host_arrays(model):
    item = pick(model, "buffer", written=True)
    array, options = host_values(model, item.values.shape), model.options()
    model.expect_allocation(array.nbytes)
    role = model.random.choice([clmem.In, clmem.Out, clmem.InOut])
    if role is clmem.In:
        with item.becoming(array):
            launch(model, "copy", array.size, role(array), item.handle, **options)
        array[...] = -1
        return
    model.expect_wait()
    if role is clmem.Out:
        launch(model, "copy", array.size, item.handle, role(array), **options)
        item.assert_matches(array)
    else:
        expected = array + 7
        launch(model, "add", array.size, role(array), 7, **options)
        assert np.array_equal(array, expected)


@operation
def resize(model):
    item, size, preserve = pick(model, "buffer"), new_size(model), model.chance(0.8)
    model.expect_allocation(item.handle.capacity_bytes)
    views = model.remove(item)[1:]
    try:
        item.handle.resize(size, preserve=preserve)
    finally:
        resized = model.add("buffer", item.handle, item.handle.shape)
        kept = min(item.values.size, resized.values.size) if preserve else 0
        resized.values[:kept], resized.known[:kept] = item.values[:kept], item.known[:kept]
    assert item.handle.shape == (size,)
    resized.known[kept:] = preserve
    for view in views:
        with pytest.raises(clmem.ReleasedError):
            view.handle.read()


@operation
def borrow(model):
    item, value = pick(model, *LINEAR), model.number()
    if not item.nbytes:
        return
    model.expect_allocation(2 * item.nbytes)
    try:
        with item.becoming(value), item.handle.borrow(model.queue()) as array:
            model.fill_directly(array.queue, array.data, value, 0, item.nbytes, model.wait_list())
    except BaseException:
        # If the end of the block was cut short, the fill is ordered only for the next owner.
        model.remove(item.parent or item)
        raise


@operation
def run_while_borrowed(model):
    (item, view, part), first, second = tile(model), model.number(), model.number()
    model.expect_allocation(4096)
    values, known = item.values.copy(), item.known.copy()
    part(values)[...], part(known)[...] = first, True
    try:
        with item.becoming(values + second, known), view.borrow(model.queue()) as array:
            model.fill_directly(array.queue, array.data, first, 0, array.nbytes, model.wait_list())
            launch(model, "add", item.values.size, item.handle, second, **model.options())
    except BaseException:
        model.remove(item)
        raise


@operation
def apply(model):
    item = pick(model, *LINEAR, written=True)
    if model.runs_pyopencl and item.nbytes:
        model.expect_allocation(4 * item.nbytes)
        handle = model.pool.apply(lambda array: array + 1, item.handle)
        result = model.add("buffer", handle, handle.shape)
        result.values[...], result.known[...] = item.values + 1, item.known


@operation
def lent_arithmetic(model):
    """Leave a sum of temporary arrays in flight, on a queue that the pool was never told of."""
    if not model.runs_pyopencl:
        return
    size, value, queue = new_size(model) or 1, model.number(), model.other_queue()
    model.expect_allocation(16 * size)
    x = cla.empty(queue, size, np.int32, allocator=model.pool)
    x.add_event(model.fill_directly(queue, x.data, value, 0, x.nbytes, model.wait_list()))
    total = (x + 1) + x
    item = model.add("lent", total.data, size)
    item.values[...], item.known[...] = 2 * value + 1, True
    item.events, item.last_queue = total.events[:], queue


@operation
def lend(model):
    size = new_size(model) or 1
    item = model.add("lent", model.pool(4 * size), size)
    use_lent(model, item)
    return item


@operation
def use_lent(model, item=None):
    item = item or pick(model, "lent")
    queue, value = model.other_queue(), model.number()
    model.declare(queue)
    if item.events:
        item.last_queue.flush()
    waits = item.events + (model.wait_list() or [])
    if item.known.any() and model.chance():
        out = np.empty_like(item.values)
        event = model.read_directly(queue, item.handle, out, waits)
        model.reads.append((event, out, item.snapshot()))
    else:
        with item.becoming(value):
            event = model.fill_directly(queue, item.handle, value, 0, item.nbytes, waits)
    item.events, item.last_queue = [event], queue


@operation
def host_array(model):
    size = model.random.choice(SIZES)
    if model.chance():
        model.expect_allocation(model.limit)
        assert not model.pool.host.zeros(size, np.int32).any()
    values = model.values(size)
    model.host_arrays = [*model.host_arrays[-2:], (model.pin(values), values)]


@operation
def release(model):
    item = pick(model, *HANDLES, "lent")
    gone = model.remove(item)
    item.handle.release()
    item.handle.release()
    model.dead += [other.handle for other in gone if other.kind != "lent"]


@operation
def drop(model):
    item = pick(model, *HANDLES, "lent")
    model.remove(item, with_views=False)
    item.handle = None


@operation
def replace_while_busy(model):
    """Leave a read in flight on a block, and have the next owner of that size write at once."""
    item = pick(model, "buffer", written=True)
    read_async(model, item)
    model.remove(item)
    item.handle.release()
    upload(model, item.values.size)


@operation
def use_dead(model):
    if model.dead:
        with pytest.raises(clmem.ReleasedError):
            model.random.choice(model.dead).read()


@operation
def offer_to_hook(model):
    item = pick(model, "buffer")
    if item.nbytes:
        model.remove(item)
        model.expendable.append(item)


@operation
def trim(model):
    keep = model.random.choice([0, 0, 4096])
    model.pool.trim(keep)
    assert model.pool.stats().idle_bytes <= keep
    model.pool.host.trim(keep)


@operation
def stats(model):
    model.check_statistics()


@operation
def report(model):
    assert "reserved" in model.pool.report()


@operation
def finish(model):
    model.finish()


@operation
def add_queue(model):
    if len(model.queues) < 4:
        model.queues.append(model.new_queue(model.chance()))
        model.declare(model.queues[-1])


@operation
def open_gate(model):
    if model.gates:
        gate = model.gates.pop(model.random.randrange(len(model.gates)))
        gate.set_status(cl.command_execution_status.COMPLETE)
