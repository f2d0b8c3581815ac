"""A job that Slurm starts again with the same command line runs, and gets a record of its own."""

from caulk.supervisor.launchers import Task, attempt_of

SBATCH = {"JOB_ID": 4021, "PROCID": 0, "NTASKS": 4}
SRUN = SBATCH | {"STEP_ID": 0, "STEP_NUM_TASKS": 1}


def start(project, status, **variables):
    environment = project.environment | {f"SLURM_{name}": str(value) for name, value in variables.items()}
    return project.caulk("run", "--out", "runs", "--", "sh", "-c", f"exit {status}", env=environment).returncode


def status_in(project, folder):
    return project.caulk("report", folder).stdout.split("status ")[1][:2]


def test_each_start_of_a_job_of_one_task_has_a_record_and_the_report_names_the_latest(project):
    assert start(project, 10, **SRUN) == 10
    assert start(project, 11, **SRUN, RESTART_COUNT=9) == 11
    assert start(project, 12, **SBATCH, RESTART_COUNT=10) == 12
    assert start(project, 13, **SBATCH, RESTART_COUNT=10) == 2
    assert [status_in(project, folder) for folder in ("runs", "runs/restart-10")] == ["10", "12"]
    assert project.caulk("report", "runs").stderr.endswith("caulk report runs/restart-10\n")


def test_job_that_was_requeued_before_it_wrote_anything_is_found_in_its_folder(project):
    assert start(project, 11, **SRUN, RESTART_COUNT=1) == 11
    assert (status_in(project, "runs"), project.caulk("report", "runs").stderr) == ("11", "")


def test_jobs_of_an_array_may_be_given_one_folder(project):
    def element(index, array=4000):
        return SBATCH | {"JOB_ID": array + index, "ARRAY_JOB_ID": array, "ARRAY_TASK_ID": index}

    assert [start(project, 10 + index, **element(index)) for index in (3, 1)] == [13, 11]
    assert start(project, 21, **element(1), RESTART_COUNT=1) == 21
    assert start(project, 31, **element(1, array=5000)) == 2
    folders = ("runs", "runs/array-1", "runs/array-1/restart-1")
    assert [status_in(project, folder) for folder in folders] == ["13", "11", "21"]
    assert project.caulk("report", "runs").stderr.endswith("caulk report runs/array-1\n")


def test_restarts_by_torchrun_and_requeues_never_share_a_name():
    names = [
        attempt_of({"SLURM_JOB_ID": "1", "SLURM_RESTART_COUNT": str(requeues)}, Task("task 0", "1", restarts))
        for requeues in (0, 1)
        for restarts in (0, 1)
    ]
    assert names == ["", "0.1", "1", "1.1"] and attempt_of({}, Task("task 0", "", 2)) == "2"
