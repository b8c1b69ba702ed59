"""Many runs, on local workers or on a cluster."""
