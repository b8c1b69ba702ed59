"""The SMC-DQN that tells observations apart by their exact bytes. With its rules off, it is the paper's.

The help of `TabularConfig`'s settings says what each rule does. These are their reasons.

While distinct observations number under half of the steps, and under 65,536:

- Each (observation, action) pair counts once: repeats make the posterior stiff, and drown the rare transitions.
- Particles guess at untried actions, since a network that has fitted many equal values forgets its prior.
- Noisy rewards and bad outcomes are doubted, by a bias that fades as 1 / n, or a few unlucky visits would hide a prize.
- Near ties are averaged, since a maximum picks out the networks' errors, which add up along an episode.
- Minibatches grow, since a transition that a move leaves out drifts towards the values of the rest.

Otherwise one step changes little, and the gaps between actions are smaller than the networks' errors:

- Targets sum several rewards and widen the gaps. That can lock an action's value too low, so some actions are random.
- A count bonus over 16 random hyperplanes keeps the agent from staying still to avoid the costs of moving.
- Where over 90% of the first 1,000 transitions pay, the danger is a habit that earns a little. Jitter and random
  actions then take the place of the bonus, which would draw the agent to the edges.

The sampler flattens its weights, since whole ones leave a single ancestor, and weights once an episode. It does not
weight the target pass, which appears to select against optimistic particles. Jitter makes up for Langevin moves being
slow in the directions that the data leave free. The bound on the drift keeps a surprising reward from throwing a
particle out of the stable region.
"""
