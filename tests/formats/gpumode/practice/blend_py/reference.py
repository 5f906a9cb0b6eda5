import torch
from task import input_t, output_t
from utils import SHARE, make_match_reference

DEVICE = "cuda"


def ref_kernel(data: input_t) -> output_t:
    front, back, out = data
    out[...] = torch.lerp(front, back, SHARE)  # Into the given buffer.
    return out


def generate_input(side: int, seed: int, law: str = "normal") -> input_t:
    rng = torch.Generator(device="cuda")
    rng.manual_seed(seed)
    draw = torch.randn if law == "normal" else torch.rand
    front, back = (draw(side, side, device=DEVICE, generator=rng) for _ in range(2))
    torch.cuda.synchronize()
    return front, back, torch.empty(side, side).cuda()


check_implementation = make_match_reference(ref_kernel, rtol=1e-3, atol=1e-4)
