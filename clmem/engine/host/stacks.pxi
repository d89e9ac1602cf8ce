# Takes the call stack of the user's code, cheaply enough to do so at every allocation.

cdef extern from "Python.h":
    void *PyEval_GetFrame()
    int PyCode_Addr2Line(void *code, int offset)

cdef Py_ssize_t MOST_FRAMES = 32
cdef str PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
cdef tuple LIBRARY_CODE = (
    PACKAGE,
    os.path.dirname(cl.__file__) + os.sep,
    "<pyopencl",
    contextlib.contextmanager.__code__.co_filename,
    runpy.run_path.__code__.co_filename,
)
# Under `clmem run`, the program's own stack begins above this file.
cdef str RUNNER = os.path.join(PACKAGE, "cli", "script.py")


cpdef tuple capture_stack():
    """Return a code object and an offset in it for each frame, innermost first, in one flat tuple.

    It holds no frame, and so none of the program's variables. Not under a lock: the collector
    may run.
    """
    cdef void *top = PyEval_GetFrame()
    cdef list stack = []
    cdef str path
    frame = None if top == NULL else <object>top
    while frame is not None and len(stack) < 2 * MOST_FRAMES:
        code = frame.f_code
        path = <str>code.co_filename
        if not path.startswith(LIBRARY_CODE):
            stack.append(code)
            stack.append(frame.f_lasti)
        elif path == RUNNER:
            break
        frame = frame.f_back
    return tuple(stack)


def lines_of(tuple stack not None):
    """Return the file, line and function of each frame. Finding a line takes a search."""
    return tuple([
        (code.co_filename, PyCode_Addr2Line(<void *>code, offset), code.co_name)
        for code, offset in zip(stack[::2], stack[1::2])
    ])
