"""The SMC-DQN that tells observations apart by their exact bytes. With its rules off, it is the paper's."""
