"""kdeploy's one YAML reader, on libyaml.

`events` parses, `tree` composes the events into elements that know their place in the text,
and `values` turns elements into the values that Kubernetes' own reader makes.
"""
