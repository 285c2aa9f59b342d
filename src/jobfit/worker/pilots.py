from jobfit.worker.service import Service


class PilotService(Service):
    pass
