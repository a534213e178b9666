"""Times the real `kdeploy up` against simulated hosts. docs/scale.md has the method."""
