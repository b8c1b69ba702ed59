"""Sweep two agents over two Deep Seas, make the report, and draw a plot of our own from bsuite's loader."""

import subprocess
import sys

from bsuite.logging import csv_load
from matplotlib.figure import Figure

OUT, AGENTS = "runs/example-sweep", ["smc-dqn", "bootdqn-prior"]
ensembayes = [sys.executable, "-m", "ensembayes.experiments"]
sweep = ["sweep", "deep_sea/0", "deep_sea/1", "--agents", *AGENTS, "--episodes", "200", "--out", OUT]
subprocess.run([*ensembayes, *sweep], check=True)
subprocess.run([*ensembayes, "report", OUT], check=True)

logs, _ = csv_load.load_bsuite({agent: f"{OUT}/{agent}/seed0" for agent in AGENTS})
figure = Figure()
axes = figure.add_subplot(xlabel="episode", ylabel="share of bad episodes")
for (agent, size), log in logs.groupby(["agent_name", "size"]):
    axes.plot(log["episode"], log["total_bad_episodes"] / log["episode"], label=f"{agent}, size {size:.0f}")
axes.legend()
figure.savefig(f"{OUT}/bad_episodes.png")
