# The hosts come from a spreadsheet.
include: [../base.yml]
nodes_from: [machines.csv]
