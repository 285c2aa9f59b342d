from jobfit.worker.service import Service


class NotificationService(Service):
    pass
