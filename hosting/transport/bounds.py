"""How large a request may be. Each bound is well above what agents really send."""

from hosting.core.environment import gateway_settings

MAX_BODY_BYTES = gateway_settings.max_body_mb * 2**20
MAX_DEPTH = 100
MAX_VALUES = 2_000_000
MAX_MESSAGES = 50_000
MAX_TOOLS = 4096
MAX_TOOL_NAME = 256
MAX_SCHEMA_BYTES = 2**20
MAX_STOP_STRINGS = 64
MAX_STOP_LENGTH = 1024
MAX_CHOICES = 32
MAX_PROMPTS = 128
MAX_TEXTS = 2048
MAX_TOP_LOGPROBS = 20
MAX_LOGIT_BIASES = 4096
MAX_SOCKET_STREAMS = 128
