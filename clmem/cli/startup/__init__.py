"""``clmem run`` puts this folder on PYTHONPATH, so that workers find its `sitecustomize`."""
