"""Reads a timeline, and holds it to what a viewer demands."""

import collections
import itertools
import json


class Timeline:
    def __init__(self, path, may_overlap=False):
        events = json.loads(path.read_bytes())["traceEvents"]
        names = {
            (event["name"], event["tid"]): event["args"]["name"]
            for event in events
            if event["ph"] == "M"
        }
        self.commands = [event for event in events if event["ph"] in "Xi"]
        self.commands.sort(key=lambda event: (event["ts"], event.get("dur", 0)))
        self.counters = [event for event in events if event["ph"] == "C"]
        self.devices = [name for (what, _), name in names.items() if what == "process_name"]
        self.rows = collections.defaultdict(list)
        for event in self.commands:
            event["row"] = names["thread_name", event["tid"]]
            self.rows[event["tid"]].append(event)
        for row in () if may_overlap else self.rows.values():
            for first, second in itertools.pairwise(event for event in row if "dur" in event):
                assert end(first) <= second["ts"] + 1e-4, (first, second)

    def labels(self):
        return [(event["name"], event["args"].get("bytes")) for event in self.commands]

    def named(self, name):
        return [event for event in self.commands if event["name"] == name]

    def memory(self):
        return [(event["args"]["live"], event["args"]["reserved"]) for event in self.counters]


def end(event):
    return event["ts"] + event["dur"]
