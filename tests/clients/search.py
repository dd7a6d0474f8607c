"""LlamaIndex indexes, retrieves and reranks. It runs in that framework's own environment.

It prints its argument if each step found the right texts.
"""

import os
import sys

from llama_index.core import Document, VectorStoreIndex
from llama_index.embeddings.openai_like import OpenAILikeEmbedding
from llama_index.postprocessor.cohere_rerank import CohereRerank

URL, KEY = os.environ["RUSSET_URL"], os.environ["RUSSET_KEY"]
QUESTION = "What is the password of the guest network?"
TEXTS = [
    "Russet apples have a rough brown skin.",
    "Guests should ask about the network and its password at the desk.",
    "The password of the guest network is russet-42.",
    "The office network is down on Sundays.",
    "Cider is pressed in October.",
]

embedder = OpenAILikeEmbedding(model_name="minilm", api_base=f"{URL}/v1", api_key=KEY)
index = VectorStoreIndex.from_documents([Document(text=text) for text in TEXTS], embed_model=embedder)
found = index.as_retriever(similarity_top_k=3).retrieve(QUESTION)
assert {node.text for node in found} == set(TEXTS[1:4])
reranker = CohereRerank(model="marco", base_url=URL, api_key=KEY, top_n=1)
(best,) = reranker.postprocess_nodes(found[::-1], query_str=QUESTION)
assert best.text == TEXTS[2]
print(sys.argv[1])
