"""The posterior over Q-networks that temporal-difference errors define."""
