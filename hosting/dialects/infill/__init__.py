"""llama.cpp's `/infill`, which editors use to complete code."""
