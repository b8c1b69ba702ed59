"""Sample a classifier of a small table, then ask it about new rows."""

from pathlib import Path

import numpy as np

from ensembayes.experiments import classify, load_posterior

# Made-up fruit, in columns of different scales.
random = np.random.default_rng(0)
lines = ["grams,metres,fruit"]
for fruit, grams, metres in [("apple", 180, 0.08), ("plum", 70, 0.05)] * 100:
    lines.append(f"{random.normal(grams, 25):.0f},{random.normal(metres, 0.008):.4f},{fruit}")
Path("runs").mkdir(exist_ok=True)
Path("runs/fruit.csv").write_text("\n".join(lines))

summary = classify("runs/fruit.csv", label="fruit", epochs=20, out="runs/example-fruit")
print(f"Test error {summary['test_error']:.1%}, NLL {summary['nll']:.3f}")

posterior = load_posterior("runs/example-fruit")
rows = [[190, 0.085], [60, 0.045], [125, 0.065]]
prediction = posterior.predict(rows)
for row, label, entropy in zip(rows, prediction.labels, prediction.entropy, strict=True):
    print(f"{row}: {posterior.class_names[label]}, entropy {entropy:.2f} nats")
