"""The network of rlmaps and its training, in PyTorch, on that library's own fused GRU.

`benchmarks.prediction` runs this with a file of the same batches and the same starting weights.
"""

import json
import sys
import time

import numpy as np
import torch

torch.set_num_threads(1)
given = {name: torch.from_numpy(x) for name, x in np.load(sys.argv[1]).items()}
updates, units, penalty, rate, trait_rate = given["settings"].tolist()
size, traits = given["readout"].shape[1], given["of_traits"].shape[1]
driving = torch.hstack([given["of_inputs"], given["of_traits"]])
gru = torch.nn.GRU(driving.shape[1], size)
direct = torch.nn.Linear(driving.shape[1] + size, len(given["readout"]))
with torch.no_grad():
    gru.weight_ih_l0.copy_(driving[: 3 * size])
    gru.weight_hh_l0.copy_(given["recurrent"])
    for zero in (gru.bias_ih_l0, gru.bias_hh_l0, *direct.parameters()):
        zero.zero_()
weights = [gru.weight_ih_l0, gru.weight_hh_l0, gru.bias_ih_l0, *direct.parameters()]
initial = [x.detach().clone() for x in weights]
means, log_sds = (torch.zeros(int(units), traits, requires_grad=True) for _ in range(2))
groups = [{"params": weights, "lr": rate}, {"params": [means, log_sds], "lr": trait_rate}]
optimiser = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, int(updates))
inputs, features, chosen = (
    given[x].movedim(-1, 2).contiguous() for x in ("inputs", "features", "chosen")
)
batches, steps, lanes = inputs.shape[:3]


def logliks(count: int, hidden: torch.Tensor, noise: float) -> tuple[torch.Tensor, torch.Tensor]:
    i = count % batches
    hidden = (hidden if i else hidden.roll(1, 1)) * given["carries"][i][:, None]
    unit = given["unit"][i]
    own = means[unit] + noise * log_sds[unit].exp() * torch.randn(lanes, traits)
    both = torch.cat([inputs[i], own.expand(steps, -1, -1)], -1)
    states, hidden = gru(both, hidden)
    outputs, split = direct(torch.cat([both, states], -1)), features.shape[3]
    logits = (outputs[..., :split, None] * features[i]).sum(2) + outputs[..., split:]
    return (logits.log_softmax(-1) * chosen[i]).sum(-1), hidden.detach()


start, hidden = time.process_time(), torch.zeros(1, lanes, size)
for count in range(int(updates)):
    found, hidden = logliks(count, hidden, 1.0)
    i = count % batches
    mean, log_sd = means[given["unit"][i]], log_sds[given["unit"][i]]
    divergence = (0.5 * (mean**2 + (2 * log_sd).exp()) - log_sd).sum(1)
    optimiser.zero_grad()
    (given["share"][i] @ divergence - (found * given["trained"][i]).sum()).backward()
    for weight, first in zip(weights, initial, strict=True):
        weight.grad.add_(weight.detach() - first, alpha=penalty / batches)
    optimiser.step()
    schedule.step()
checked = 0.0
with torch.no_grad():
    for count in range(int(updates), int(updates) + batches):
        found, hidden = logliks(count, hidden, 0.0)
        checked += float((found * given["checked"][count % batches]).sum())
seconds = time.process_time() - start
print(json.dumps({"seconds": seconds, "checked": checked, "version": torch.__version__}))
