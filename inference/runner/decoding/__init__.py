"""From a prompt's tokens to a reply's: prefill, the batch and sampling."""
