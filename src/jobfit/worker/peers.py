from jobfit.worker.service import Service


class PeerService(Service):
    pass
