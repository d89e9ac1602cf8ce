"""Choosing a device, and what each driver does differently."""

from .choice import DeviceReport, default_device, default_queue, survey

__all__ = ["DeviceReport", "default_device", "default_queue", "survey"]
