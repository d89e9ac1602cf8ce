# The tuples, lists and dicts in which arrays and buffers are passed to a user's function and back.

# Each level takes some of the C stack.
cdef int MOST_NESTING = 100


cdef int deeper(int depth) except -1:
    if depth == MOST_NESTING:
        raise ArgumentError(f"Tuples, lists and dicts may be nested at most {MOST_NESTING} deep.")
    return depth + 1


cdef list members_of(container):
    return list(container.values() if isinstance(container, dict) else container)


cdef same_kind(model, list members):
    """Return a container like `model`, with other members."""
    if isinstance(model, dict):
        container = model.copy()
        for key, member in zip(model, members):
            container[key] = member
        return container
    if isinstance(model, list):
        return members
    return model._make(members) if hasattr(model, "_make") else tuple(members)
