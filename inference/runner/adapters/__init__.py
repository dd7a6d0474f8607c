"""Runs many LoRA adapters on one network, in the same pass."""
