"""What ``pytest --clmem-check`` does. Every guard is read after each phase of each test."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from .diagnostics.audit import Audit
from .interop.installation import install
from .pool import observers


class Checker:
    def __init__(self, config: pytest.Config) -> None:
        self._findings: list[str] = []
        self._audit = Audit(self._findings.append)
        environment = pytest.MonkeyPatch()
        environment.setenv("CLMEM_CHECK", "1")
        config.add_cleanup(environment.undo)
        observers.append(self._audit.observe)
        config.add_cleanup(lambda: observers.remove(self._audit.observe))
        config.add_cleanup(install(all_buffers=True).uninstall)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, None]:
        self._judge((yield).get_result())

    # Around all others, so that a test that is marked to fail is not excused.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        self._judge((yield).get_result())

    def _judge(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        self._audit.review()
        text = "\n".join(self._findings)
        self._findings.clear()
        if text and report.failed:
            report.sections.append(("clmem", text))
        elif text:
            report.outcome, report.longrepr = "failed", text
            vars(report).pop("wasxfail", None)
