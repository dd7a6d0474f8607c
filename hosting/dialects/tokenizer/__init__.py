"""vLLM's `/tokenize` and `/detokenize`. The model's runner answers, since a gateway has no tokenizers."""
