"""The argument decoders. Each reads one way of writing arguments, and writes JSON as it goes."""
