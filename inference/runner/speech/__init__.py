"""Speech models, which turn a recording into text with Whisper's encoder and decoder.

They have a loop of their own in place of the batch. The rest of a runner is the same for them: its socket,
intake, heartbeats and allowance.
"""
