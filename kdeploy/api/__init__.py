"""The methods of `Cluster`, by subject. They import operations late, so that importing kdeploy stays quick."""
