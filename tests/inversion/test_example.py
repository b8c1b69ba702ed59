import runpy
from pathlib import Path


def test_the_example_finds_both_latents():
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "invert_a_forward_model.py")
    sd = example["variance"].sqrt()
    assert example["fit"].converged
    assert ((example["mean"] - example["truth"]).abs() < 4 * sd).all()
    assert sd.max() < 0.2
