"""A case as real tensors, and one call of a function on them."""
