from jobfit.worker.service import Service


class ClusterService(Service):
    pass
