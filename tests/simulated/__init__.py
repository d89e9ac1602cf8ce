"""Tests on the real driver, behind a wrapper that is as lazy and as unordered as OpenCL allows.

`driver` takes the engine's calls and holds its commands back. `device` chooses when the real
driver gets each one, and notes what OpenCL leaves undefined. `world` puts a pool on the two.
"""
