# The fields that the engine needs of `devices.Traits`, which explains them.
cdef struct Traits:
    int64_t alignment
    int64_t total_memory
    int64_t largest_allocation
    int64_t fill_reach
    uint64_t pinning_flags
    bint has_own_memory
    bint is_cpu
    bint release_waits
    bint makes_sub_buffers
    bint copies_images_to_offsets
    bint holds_sub_buffers
    bint starts_unflushed
    bint uses_callbacks
    bint wait_does_work
    bint hides_resets
    bint events_need_queue
    bint exit_waits_for_queues
    bint counts_mappings
    bint counts_commands
    bint limits_constant_blocks
    bint failure_breaks_order
    bint is_simulator
    int held_status
    double queue_grace
