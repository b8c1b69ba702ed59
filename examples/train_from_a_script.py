"""Train SMC-DQN with 20 particles on a Deep Sea of our own choosing."""

from ensembayes.agents import SMCDQN, SMCDQNConfig
from ensembayes.envs import load
from ensembayes.experiments import train

env = load("deep_sea", seed=0, args={"size": 12, "mapping_seed": 7})
agent = SMCDQN(env.observation_spec(), env.action_spec(), config=SMCDQNConfig(ensemble_size=20), seed=0)
summary = train(agent, env, episodes=500, stop_when_solved=True, out="runs/from-a-script")
print(f"Solved at episode {summary['solved_at']}, after {summary['resamplings']} resamplings")
