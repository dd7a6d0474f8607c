"""From a job to the tokens that a model reads, and from the tokens that it writes back to text.

Nothing here touches MLX arrays, so all of it may run on threads beside the one that does.
"""

from inference.runner.prompts.prompter import Prompt, Prompter

__all__ = ["Prompt", "Prompter"]
