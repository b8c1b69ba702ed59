"""SMC-DQN (van der Vaart, Yorke-Smith and Spaan, 2024): sequential Monte Carlo over Q-networks."""

from .tabular.agent import TabularSMCDQN

SMCDQN = TabularSMCDQN
