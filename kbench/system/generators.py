"""Seeds the process's global random number generators."""

import random


def seed_generators(seed: int) -> None:
    """Seeds the global generators of torch, NumPy and `random`, any of which a user's code may draw from."""
    import numpy as np
    import torch

    torch.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)
