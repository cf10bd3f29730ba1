from contextlib import contextmanager

from distributed import LocalCluster


@contextmanager
def start_cluster(workers, **options):
    with LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", **options
    ) as cluster:
        yield cluster
