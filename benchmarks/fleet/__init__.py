"""Times the real `kdeploy up` against simulated hosts. docs/reference/scale.md has the method."""
