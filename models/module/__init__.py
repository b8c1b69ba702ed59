"""An ensemble of a user's `nn.Module`."""
