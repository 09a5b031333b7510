"""Tables for `torch:NAME`, made from PyTorch's OpInfo."""
