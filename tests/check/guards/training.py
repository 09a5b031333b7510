"""Kernels with a backward or with parameters, each right unless it is given a bug."""

import torch


def rms_norm_with(bug):
    class RmsNorm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            wide = x.to(torch.promote_types(x.dtype, torch.float32))
            scale = 1 / (wide.square().sum(-1, keepdim=True) / x.shape[-1] + 1e-6).sqrt()
            ctx.save_for_backward(x, weight, scale)
            ctx.weight = weight
            return (wide * scale).to(x.dtype) * weight

        @staticmethod
        def backward(ctx, incoming):
            x, weight, scale = ctx.saved_tensors
            grad = incoming
            if bug == "no strides" and 0 not in grad.stride():
                grad = grad.as_strided(grad.shape, (grad.shape[1], 1))
            if bug == "no row stride":
                grad = grad.contiguous() if grad.stride(-1) != 1 else _rows_after(grad)
            unit, scaled = x * scale, grad.to(scale.dtype) * weight
            correction = 0 if bug == "no correction" else unit * (scaled * unit).mean(-1, keepdim=True)
            terms = grad * unit
            dweight = sum(terms.to(x.dtype).unbind()) if bug == "narrow dweight" else terms.sum(0).to(x.dtype)
            dx = incoming if bug == "in the incoming" and incoming.is_contiguous() else x.new_empty(x.shape)
            rows = slice(-1 if bug == "unwritten row" else None)
            dx[rows] = (scale * (scaled - correction))[rows]
            if bug == "also in .grad":
                ctx.weight.grad = dweight.clone()
            if bug in ("also in a leaf's .grad", "in .grad instead") and weight.is_leaf and weight.grad is not None:
                weight.grad += dweight
                return dx, None if bug == "in .grad instead" else dweight
            return dx, {"no dweight": None, "zero dweight": 0 * dweight}.get(bug, dweight)

    return lambda x, weight: RmsNorm.apply(x, weight)


def _rows_after(tensor):
    """What a kernel reads that takes each row to follow the one before, wherever the tensor ends."""
    storage = torch._C._construct_storage_from_data_pointer(tensor.data_ptr(), tensor.device, tensor.nbytes)
    return tensor.new_empty(0).set_(storage, 0, tensor.shape, (tensor.shape[1], 1))


class LayerNorm(torch.nn.Module):
    """Its parameters have other names than torch's."""

    def __init__(self, size, bug=None):
        super().__init__()
        self.gamma, self.beta = torch.nn.Parameter(torch.ones(size)), torch.nn.Parameter(torch.zeros(size))
        self.register_buffer("epsilon", torch.tensor(1e-5))
        self.bug = bug

    def forward(self, x):
        variance, mean = torch.var_mean(x.float(), -1, correction=0, keepdim=True)
        gamma = 1 if self.bug == "no weight" else self.gamma.float()
        beta = {"no bias": 0, "frozen bias": self.beta.detach()}.get(self.bug, self.beta)
        return ((x.float() - mean) * (variance + self.epsilon.float()).rsqrt() * gamma + beta).to(x.dtype)


class FrozenBias(torch.nn.LayerNorm):
    def forward(self, x):
        return torch.nn.functional.layer_norm(x, self.normalized_shape, self.weight, self.bias.detach())


class FlashAttention(torch.autograd.Function):
    """Its backward works from the rounded result and the log-sum-exp."""

    @staticmethod
    def forward(ctx, q, k, v, dk_factor=1):
        scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
        total = scores.logsumexp(-1, keepdim=True)
        out = ((scores - total).exp().to(q.dtype).float() @ v.float()).to(q.dtype)
        ctx.save_for_backward(q, k, v, out, total)
        ctx.dk_factor = dk_factor
        return out

    @staticmethod
    def backward(ctx, grad):
        dtype, grad = grad.dtype, grad.float()
        q, k, v, out, total = (each.float() for each in ctx.saved_tensors)
        scale = q.shape[-1] ** -0.5
        weights = (q @ k.mT * scale - total).exp()
        dscores = (weights * (grad @ v.mT - (grad * out).sum(-1, keepdim=True))).to(dtype).float() * scale
        return dscores @ k, dscores.mT @ q * ctx.dk_factor, weights.to(dtype).float().mT @ grad, None
