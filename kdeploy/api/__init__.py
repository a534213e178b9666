"""The methods of `Cluster`, by subject. They import features late, so that importing kdeploy stays quick."""
