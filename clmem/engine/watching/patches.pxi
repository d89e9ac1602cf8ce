# The changes to pyopencl that can be undone. Ctrl-C cannot reach compiled code, so each set of them
# is made and undone whole.


@cython.final
cdef class Patches:
    """A set of changes, which are in place for as long as it has users.

    A patch that someone has kept a reference to may be called later too.
    """

    cdef readonly Py_ssize_t users
    cdef list functions, classes, attributes

    def __cinit__(self):
        self.functions, self.classes, self.attributes = [], [], []

    def replace_function(self, function, replacement):
        """Have one of pyopencl's compiled functions call ``replacement(original, ...)``."""
        diversion = diversion_of(function)
        self.functions.append((diversion, functools.partial(replacement, diversion)))

    def replace_class(self, cls, function):
        """Have ``cls(...)`` return ``function(...)``."""
        self.classes.append((cls, function))

    def replace_attribute(self, holder, name, replacement):
        self.attributes.append((holder, name, vars(holder)[name], replacement))

    cdef apply(self):
        for diversion, replacement in self.functions:
            (<Diversion>diversion).replacement = replacement
        for cls, function in self.classes:
            divert_class(cls, function)
        for holder, name, _, replacement in self.attributes:
            setattr(holder, name, replacement)

    cdef undo(self):
        for diversion, _ in self.functions:
            (<Diversion>diversion).replacement = None
        for cls, _ in self.classes:
            restore_class(cls)
        for holder, name, original, replacement in self.attributes:
            # Under someone else's later patch, ours has to stay in the chain.
            if vars(holder)[name] is replacement:
                setattr(holder, name, original)


cdef class PatchUser:
    """A context manager that ends its use of some patches."""

    cdef tuple used

    def _use(self, *used):
        cdef Patches patches
        self.used = used
        for patches in used:
            patches.users += 1
            if patches.users == 1:
                patches.apply()

    @cython.binding(True)
    def uninstall(self):
        """Give new memory pyopencl's own allocation again. What exists stays valid."""
        cdef Patches patches
        used, self.used = self.used or (), None
        for patches in used:
            patches.users -= 1
            if not patches.users:
                patches.undo()

    def __enter__(self):
        return self

    def __exit__(self, exception_type, exception, traceback):
        self.uninstall()
