"""Which GPUs serve each bucket, and what that costs."""
