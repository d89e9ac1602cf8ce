"""Buffers, views, images, pinned arrays and lent memory, and what to do when memory is short."""
