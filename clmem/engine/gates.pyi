# Only the engine's other compiled modules use this one.
