"""Each update rule again, slowly and obviously: float64, torch.nn layers and torch.optim."""

import copy

import torch
from torch import nn
from torch.distributions import Normal


def textbook(mlp, member=0):
    layers = []
    for weight, bias in mlp.layers(frozen=True):
        linear = nn.Linear(*weight.shape[:0:-1], dtype=torch.float64)
        linear.load_state_dict({"weight": weight[member], "bias": bias[member, 0]})
        norm = nn.LayerNorm(linear.out_features, elementwise_affine=False)
        layers += [linear, norm if mlp.layer_norm else nn.Identity(), nn.ReLU()]
    return nn.Sequential(*layers[:-2])


def members(mlp):
    return nn.ModuleList(textbook(mlp, member) for member in range(mlp.members))


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def average(target, network, tau):
    for old, new in zip(target.parameters(), network.parameters(), strict=True):
        old.data = (1 - tau) * old.data + tau * new.data


def q(critic, observation, action):
    return critic(torch.cat([observation, action], dim=1))[:, 0]


def lowest(critics, observation, action):
    return torch.stack([q(critic, observation, action) for critic in critics]).min(0).values


def critic_loss(critics, b, y):
    losses = [
        (b.weight * (q(critic, b.observation, b.action) - y) ** 2).mean() for critic in critics
    ]
    return sum(losses) / len(losses)


def td3(algorithm, s, batches):
    actor, critics = textbook(algorithm.actor), members(algorithm.critics)
    target_actor, target_critics = copy.deepcopy(actor), copy.deepcopy(critics)
    actor_adam = torch.optim.Adam(actor.parameters(), s.learning_rate * s.actor_learning_rate_scale)
    critic_adam = torch.optim.Adam(critics.parameters(), s.learning_rate)
    for count, b in enumerate(batches, 1):
        action = target_actor(b.next_observation).tanh()
        if s.target_noise:
            action = action + (s.target_noise * b.noise[0]).clip(
                -s.target_noise_clip, s.target_noise_clip
            )
        y = b.reward + b.discount * lowest(target_critics, b.next_observation, action.clip(-1, 1))
        descend(critic_adam, critic_loss(critics, b, y.detach()))
        if count % s.policy_delay == 0:
            raw = actor(b.observation)
            losses = s.saturation_penalty * (raw**2).sum(1) - q(
                critics[0], b.observation, raw.tanh()
            )
            descend(actor_adam, (b.weight * losses).mean())
            average(target_actor, actor, s.tau)
            average(target_critics, critics, s.tau)
    return {
        "actor": [actor],
        "critics": critics,
        "target_actor": [target_actor],
        "target_critics": target_critics,
    }


def sac(algorithm, s, batches):
    actor, critics = textbook(algorithm.actor), members(algorithm.critics)
    target_critics = copy.deepcopy(critics)
    log_alpha = torch.tensor(s.initial_temperature).double().log().requires_grad_()
    actor_adam, critic_adam, alpha_adam = (
        torch.optim.Adam(parameters, s.learning_rate)
        for parameters in (actor.parameters(), critics.parameters(), [log_alpha])
    )

    def sample(observation, noise):
        mean, log_std = actor(observation).chunk(2, dim=1)
        raw = mean + log_std.exp() * noise
        density = Normal(mean, log_std.exp()).log_prob(raw) - (1 - raw.tanh() ** 2).log()
        return raw.tanh(), density.sum(1)

    for b in batches:
        alpha = log_alpha.exp().item()
        action, log_pi = sample(b.next_observation, b.noise[0])
        y = b.reward + b.discount * (
            lowest(target_critics, b.next_observation, action) - alpha * log_pi
        )
        if s.n_step == 2:  # the window's middle action earns a bonus too, one step sooner
            y = y - b.discount / s.gamma * alpha * log_pi
        descend(critic_adam, critic_loss(critics, b, y.detach()))
        action, log_pi = sample(b.observation, b.noise[1])
        descend(
            actor_adam,
            (b.weight * (alpha * log_pi - lowest(critics, b.observation, action))).mean(),
        )
        descend(alpha_adam, (b.weight * -log_alpha * (log_pi.detach() - action.shape[1])).mean())
        average(target_critics, critics, s.tau)
    return {"actor": [actor], "critics": critics, "target_critics": target_critics}


def dqn(algorithm, s, batches):
    network = textbook(algorithm.network)
    target, adam = copy.deepcopy(network), torch.optim.Adam(network.parameters(), s.learning_rate)

    def values(net, observation):
        out = net(observation)
        return out[:, :1] + out[:, 1:] - out[:, 1:].mean(1, keepdim=True) if s.dueling else out

    for count, b in enumerate(batches, 1):
        rows = torch.arange(len(b.reward))
        best = values(network if s.double else target, b.next_observation).argmax(1)
        y = b.reward + b.discount * values(target, b.next_observation)[rows, best].detach()
        error = (values(network, b.observation)[rows, b.action.long()] - y).abs()
        adam.zero_grad()
        (b.weight * torch.where(error < 1, error**2 / 2, error - 0.5)).mean().backward()
        nn.utils.clip_grad_norm_(network.parameters(), s.max_gradient_norm)
        adam.step()
        if count % s.target_every == 0:
            target = copy.deepcopy(network)
    return {"network": [network], "target_network": [target]}
