"""Pictures in a prompt. `images` and `processor` need russet[full], so only a vision model imports them."""
