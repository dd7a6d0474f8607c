"""How busy the workers and models have been, for deciding whether the fleet is large enough."""
