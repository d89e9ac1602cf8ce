"""Allocation traces: writing, reading, replaying and drawing them. None of it needs a device."""
