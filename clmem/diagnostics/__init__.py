"""Check mode, reports and traces."""
