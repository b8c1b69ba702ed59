"""The HTML report, its plots, and the numbers behind them."""
