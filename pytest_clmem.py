"""Gives pytest the ``--clmem-check`` option.

pytest loads this in every run. It is outside the package, so that it loads no OpenCL unless asked.
"""

from __future__ import annotations

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("clmem").addoption(
        "--clmem-check",
        action="store_true",
        help="fail each test whose kernels write past the end of an OpenCL buffer",
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """This early, because a ``conftest.py`` may make queues and buffers."""
    if early_config.known_args_namespace.clmem_check:
        _start(early_config)


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("clmem_check"):
        _start(config)


def _start(config: pytest.Config) -> None:
    if not config.pluginmanager.has_plugin("clmem-check"):
        from clmem.pytest_plugin import Checker

        config.pluginmanager.register(Checker(config), "clmem-check")
