"""Embedding models and rerankers, which read each text once and pool what they find into a few numbers.

They keep no KV and sample nothing, so they have a loop of their own in place of the batch. The rest of a
runner is the same for them: its socket, intake, heartbeats and allowance.
"""
