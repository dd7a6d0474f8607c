"""Cohere's Rerank API, whose two versions ask and answer alike."""
