"""Lets a text model read pictures.

mlx-vlm turns a picture into embeddings. The language model stays mlx-lm's wherever mlx-lm has one, so a text
gets the same reply with or without the extra, and batching, caches, adapters and drafts work as for any
model. A picture matters only while its prompt is read. After that it is KV, and perhaps a shift of positions.
"""
