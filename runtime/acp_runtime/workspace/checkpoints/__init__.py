"""Checkpoints on the local disk, made with git in a private repository. `local.py` is the adapter."""
