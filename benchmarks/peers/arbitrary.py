import zlib


def reward(completions, **columns):
    """Differs between answers, so that no group can be skipped."""
    return [zlib.crc32(str(completion).encode()) / 2**32 for completion in completions]
