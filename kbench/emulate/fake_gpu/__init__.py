"""Gives this process a GPU that is not there. Its tensors stand on the CPU, or have no storage."""

# No real GPU may be touched. torch.compile would need one, so a compiled function runs as it is written.
ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "HIP_VISIBLE_DEVICES": "",
    "TORCHDYNAMO_DISABLE": "1",
}
