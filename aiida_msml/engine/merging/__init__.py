"""Makes one trainable dataset of several."""

from aiida_msml.engine.merging.merge import merge_frames

__all__ = ["merge_frames"]
