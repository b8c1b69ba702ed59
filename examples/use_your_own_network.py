"""Train SMC-DQN on catch with a small CNN and a Student-t likelihood, then load it again and play it."""

import argparse
import statistics

from torch import Tensor, nn
from torch.distributions import StudentT

from ensembayes.agents import SMCDQN
from ensembayes.envs import load
from ensembayes.experiments import evaluate, train


def cnn(observation_shape: tuple[int, ...], num_actions: int) -> nn.Module:
    rows, columns = observation_shape
    return nn.Sequential(
        nn.Unflatten(1, (1, rows)),  # [B, rows, columns] to one channel
        nn.Conv2d(1, 4, kernel_size=3, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(4 * rows * columns, 32),
        nn.ReLU(),
        nn.Linear(32, num_actions),
    )


def student_t(q_values: Tensor, td_targets: Tensor) -> Tensor:
    return StudentT(df=4.0, loc=q_values, scale=0.1).log_prob(td_targets)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--episodes", type=int, default=400)
options = parser.parse_args()
folder = f"runs/own-network-seed{options.seed}"

env = load("catch/0", seed=options.seed)
agent = SMCDQN(env.observation_spec(), env.action_spec(), network=cnn, likelihood=student_t, seed=options.seed)
summary = train(agent, env, episodes=options.episodes, out=folder)
print(f"Mean return of the last 100 episodes of training: {summary['mean_return_last_100']:.2f}")
print(f"The likelihood's stretch in the last move: {agent.metrics().get('smc/likelihood_stretch', 1):.1f}")

# Files hold no code, so loading takes the same functions again.
loaded = SMCDQN.load(folder, network=cnn, likelihood=student_t)
returns = evaluate(loaded, load("catch/0", seed=options.seed + 1))
print(f"Mean return of the ensemble's greedy policy: {statistics.fmean(returns):.2f}")
