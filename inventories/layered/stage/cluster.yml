# The nodes come from a spreadsheet that was saved as CSV.
include: [../base.yml]
nodes_from: [machines.csv]
