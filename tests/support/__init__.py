"""What the tests share: checkpoints, services and running deployments."""
