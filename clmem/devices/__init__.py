"""Choosing a device, and what each driver does differently."""

from .choice import DeviceReport, default_device, default_queue, new_queue, survey
from .listing import check_name, devices_to_share, find_device, list_devices

__all__ = [
    "DeviceReport",
    "check_name",
    "default_device",
    "default_queue",
    "devices_to_share",
    "find_device",
    "list_devices",
    "new_queue",
    "survey",
]
