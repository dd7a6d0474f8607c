"""A model's chat template: how to run it, and what it accepts, which is learnt by trying it at load."""
