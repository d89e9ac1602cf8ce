# Takes what a caller gives as host data for a NumPy array, or refuses it.

cpdef cnp.ndarray as_array(value, str caller, dtype=None):
    if type(value) is cnp.ndarray and dtype is None:
        return value
    # NumPy would take device memory for a sequence, and fetch it item by item.
    if isinstance(value, (Handle, PyopenclArray, MemoryHolder)):
        raise ArgumentError(
            f"{caller} needs an array on the host, not the device's {type(value).__name__}. "
            "Pass device memory to run() as it is, and copy it with copy_from()."
        )
    require_unmasked(value, caller)
    try:
        return np.asarray(value, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        wanted = "a NumPy array" if dtype is None else "values that convert to its dtype"
        raise ArgumentError(f"{caller} needs {wanted}: {error}") from None


cpdef require_unmasked(value, str caller):
    """Refuse masked elements, also within lists and tuples. NumPy would drop their masks."""
    if type(value) is cnp.ndarray or "numpy.ma" not in sys.modules:
        return
    cdef list left = [value]
    cdef set seen = set()
    cdef type masked_array = np.ma.MaskedArray
    while left:
        item = left.pop()
        if isinstance(item, (list, tuple)) and id(item) not in seen:
            seen.add(id(item))
            left.extend(item)
        elif isinstance(item, masked_array) and b"\1" in np.ma.getmask(item).tobytes():
            raise ArgumentError(
                f"{caller}: the array has masked elements, and a device has no masks. "
                "Pass array.filled(value), or array.data for what lies under the mask."
            )
