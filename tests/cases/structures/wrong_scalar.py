"""Only the scalar is wrong: it leaves out the first row."""

from torch import nn


class ModelNew(nn.Module):
    def forward(self, x, p, mask):
        logs = x * p.log() * mask
        mean = logs[1:].sum() / logs.numel()
        return {"logs": logs, "stats": (mean, (logs > 0).sum(1)), "width": x.shape[1]}
