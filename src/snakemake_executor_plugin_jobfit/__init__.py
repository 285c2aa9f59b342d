"""`snakemake --executor jobfit`. Snakemake finds this package by its name, and reads these three names."""

from dataclasses import dataclass, field

from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

from snakemake_executor_plugin_jobfit._executor import JobfitExecutor as Executor

__all__ = ["Executor", "ExecutorSettings", "common_settings"]


@dataclass
class ExecutorSettings(ExecutorSettingsBase):
    cluster: str | None = field(
        default=None,
        metadata={"help": "Send the jobs to this cluster of jobfit's configuration.", "type": str},
    )


common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    pass_envvar_declarations_to_cmd=False,  # Every user can read a command line.
    auto_deploy_default_storage_provider=False,
)
