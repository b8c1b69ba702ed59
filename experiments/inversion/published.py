"""The results of Bonilla, Steinberg and Reid (2016), which are printed beside ours."""

from typing import NamedTuple


class Published(NamedTuple):
    """Means, and sds over five folds, with 200 features."""

    smse_f: float
    smse_f_sd: float
    nlpd_f: float
    nlpd_f_sd: float
    smse_g: float


SYNTHETIC = {
    ("linear", "eks"): Published(0.034, 0.013, -0.99, 0.23, 0.034),
    ("linear", "uks"): Published(0.035, 0.005, -0.97, 0.11, 0.035),
    ("poly3", "eks"): Published(0.017, 0.006, -1.39, 0.20, 0.005),
    ("poly3", "uks"): Published(0.064, 0.044, 0.41, 1.69, 0.016),
    ("exp", "eks"): Published(0.026, 0.012, -1.29, 0.20, 0.012),
    ("exp", "uks"): Published(0.023, 0.009, -1.26, 0.24, 0.012),
    ("sin", "eks"): Published(0.033, 0.016, -1.05, 0.19, 0.031),
    ("sin", "uks"): Published(0.031, 0.006, -1.13, 0.10, 0.025),
    ("tanh", "eks"): Published(0.053, 0.030, -1.14, 0.24, 0.021),
    ("tanh", "uks"): Published(0.042, 0.025, -0.85, 1.00, 0.030),
}

ODD_AGAINST_EVEN = {1000: (0.043, 0.129), 2000: (0.026, 0.088)}
"""On MNIST, by the number of features: the test error and the negative log probability."""
