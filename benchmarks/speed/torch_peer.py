"""The same in eager PyTorch, with its fused Adam. `torch.compile` has no second derivatives."""

import math

import torch
from torch import nn

from .works import BETAS, CRITIC_STEPS, LEARNING_RATE, PENALTY_WEIGHT, main


def networks(work):
    size, width = math.prod(work.shape), work.width

    def hidden(inputs, activation):
        return [part for n in (inputs, width, width) for part in (nn.Linear(n, width), activation)]

    if work.architecture == "mlp":
        last = nn.Tanh() if work.shape[1:] else nn.Identity()
        generator = [*hidden(work.latent, nn.ReLU()), nn.Linear(width, size), last]
        critic = [*hidden(size, nn.LeakyReLU(0.2)), nn.Linear(width, 1, bias=False)]
    else:
        generator = [
            *(nn.Linear(work.latent, 98 * width), nn.ReLU(), nn.Unflatten(1, (2 * width, 7, 7))),
            *(nn.ConvTranspose2d(2 * width, width, 4, 2, 1), nn.ReLU()),
            *(nn.ConvTranspose2d(width, 1, 4, 2, 1), nn.Tanh()),
        ]
        critic = [
            *(nn.Conv2d(1, width, 4, 2, 1), nn.LeakyReLU(0.2)),
            *(nn.Conv2d(width, 2 * width, 4, 2, 1), nn.LeakyReLU(0.2)),
            *(nn.Flatten(), nn.Linear(98 * width, 1, bias=False)),
        ]
    return (
        nn.Sequential(*net).to(memory_format=torch.channels_last) for net in (generator, critic)
    )


def make_trainer(work):
    device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    torch.set_default_device(device)
    torch.set_float32_matmul_precision("high" if device != "cpu" else "highest")  # as JAX has it
    generator, critic = networks(work)
    optimizers = {
        net: torch.optim.Adam(net.parameters(), LEARNING_RATE, BETAS, fused=True)
        for net in (generator, critic)
    }
    data = torch.from_numpy(work.data()).to(device)
    data = data.flatten(1) if work.architecture == "mlp" else data.permute(0, 3, 1, 2)

    def descend(net, loss):
        optimizers[net].zero_grad()
        loss.backward(inputs=list(net.parameters()))
        optimizers[net].step()

    def step():
        for _ in range(CRITIC_STEPS):
            real = data[torch.randint(len(data), (work.batch,))]
            with torch.no_grad():
                fake = generator(torch.randn(work.batch, work.latent))
            mix = torch.rand(work.batch, *[1] * (real.ndim - 1))
            between = (mix * real + (1 - mix) * fake).requires_grad_()
            [slopes] = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
            penalty = (slopes.flatten(1).norm(dim=1) - 1).square().mean()
            descend(critic, (critic(fake) - critic(real)).mean() + PENALTY_WEIGHT * penalty)
        loss = -critic(generator(torch.randn(work.batch, work.latent))).mean()
        descend(generator, loss)
        return loss.item()

    return step, lambda count: generator(torch.randn(count, work.latent)).numpy(force=True)


if __name__ == "__main__":
    main(make_trainer)
