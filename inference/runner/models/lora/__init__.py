"""An adapter's files, in mlx-lm's layout or in PEFT's."""
