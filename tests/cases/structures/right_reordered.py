"""Selects by the mask, and takes the mean row by row."""

from torch import nn


class ModelNew(nn.Module):
    def forward(self, x, p, mask):
        logs = (x * p.log()).where(mask != 0, 0)
        return {"width": len(x[0]), "logs": logs, "stats": [logs.mean(1).mean(), (logs > 0).sum(1)]}
