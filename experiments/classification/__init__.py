"""Classification with stochastic-gradient samplers."""
