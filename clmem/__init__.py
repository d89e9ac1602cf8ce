"""Pooled OpenCL memory whose lifetime follows the commands that use it."""
