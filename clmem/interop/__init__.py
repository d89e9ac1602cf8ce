"""Makes clmem serve code that does not know of it."""
