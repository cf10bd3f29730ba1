"""Runtime support for flows: the private server, the cluster, dispatch and progress."""
