"""For format 3, this makes each stored gather an ordinary stage, which lists the jobs that it reads."""

import os

from jobfit.model.plan import Link
from jobfit.queue.batches import get_batch
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import Selection, find_job, save_work, select_jobs


def link_gathers(store: Store) -> None:
    """Converts the gathers that have not been converted yet. Those of format 1 had no link in their plan."""
    for (job_id,) in store.execute("SELECT last_job FROM gates WHERE purpose = 'gather'").fetchall():
        if gather := find_job(store, job_id):
            jobs = select_jobs(store, Selection([(get_batch(store, gather.batch).first_job, job_id - 1)]))
            folders = tuple(os.path.basename(job.spec.workspace or "") for job in jobs)
            plan = gather.plan._replace(links=gather.plan.links or (Link("", ""),), shared_lists=(folders,))
            save_work(store, gather._replace(plan=plan, spec=gather.spec._replace(lists={"": 0})))
    store.execute("UPDATE gates SET purpose = 'link 0' WHERE purpose = 'gather'")
