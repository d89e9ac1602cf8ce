"""Tries clmem's promises on the device at hand, each in a process of its own."""
