"""Taking nodes or the whole cluster away. Start at `remove_node`, `reset_host` or `teardown`."""
