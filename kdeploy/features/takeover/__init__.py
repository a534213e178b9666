"""Taking over a cluster that RKE built. Start at `import_rke.import_rke`, then `planner.plan`."""
