"""Taking nodes or the whole cluster away. Start at `remove_node.remove_nodes` or `teardown.remove`."""
