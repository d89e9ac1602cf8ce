"""Choosing a device, and what each driver does differently."""

from .choice import DeviceReport, default_device, default_queue, new_queue, survey
from .listing import find_device, list_devices

__all__ = [
    "DeviceReport",
    "default_device",
    "default_queue",
    "find_device",
    "list_devices",
    "new_queue",
    "survey",
]
