"""Parts in the shapes of BEVDepth's and FlashOcc's, and a way to fill them with their weights."""

from surround.perception.published import heads, relifting, trunks  # noqa: F401
