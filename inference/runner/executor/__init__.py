"""The one owner of a model's weights and KV. The rest of the runner tells it what to do."""
