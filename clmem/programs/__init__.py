"""Sources, builds, signatures, and the rules for a launch's arguments."""
