"""The examples in docker/. Shell scripts stand in for Slurm's commands."""

import os
import subprocess

import pytest
import yaml

from tests.ranks.launching import ROOT

SCRIPT = ROOT / "docker/train.sbatch"
# Says that the time limit is near, and ends only once the script has asked the ranks to stop.
OUT_OF_TIME = "kill -USR1 $PPID; until grep -q 'scancel --signal=TERM' calls; do sleep 0.02; done; "
PREEMPTED = "echo PreemptTime=2026-01-04T18:00:00 >job; "


@pytest.fixture
def run(tmp_path):
    def run(srun, restarts=0):
        (tmp_path / "job").write_text("PreemptTime=None")
        for name, body in {"srun": srun, "scancel": "", "scontrol": "cat job"}.items():
            (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@" >>calls\n{body}\n')
            (tmp_path / name).chmod(0o755)
        (tmp_path / "job.checkpoint").touch()
        variables = {
            "PATH": f"{tmp_path}:{os.environ['PATH']}",
            "SLURM_JOB_ID": "7",
            "SLURM_CPUS_ON_NODE": "64",
            "SLURM_NTASKS_PER_NODE": "4",
        }
        if restarts:
            variables["SLURM_RESTART_COUNT"] = str(restarts)
        status = subprocess.run(["bash", SCRIPT], cwd=tmp_path, env=variables).returncode
        return status, (tmp_path / "calls").read_text()

    return run


@pytest.mark.parametrize(
    ("srun", "restarts", "status", "is_requeued"),
    [
        ("exit 0", 0, 0, False),
        ("exit 1", 0, 1, False),
        ("exit 143", 0, 143, False),  # a rank died, and srun ended the rest
        (OUT_OF_TIME + "exit 143", 0, 143, True),
        (OUT_OF_TIME + "exit 143", 9, 143, True),
        (OUT_OF_TIME + "exit 143", 10, 143, False),
        (OUT_OF_TIME + "exit 0", 0, 0, False),
        (PREEMPTED + "exit 143", 0, 143, True),
        (PREEMPTED + "exit 143", 10, 143, False),
    ],
)
def test_only_the_time_limit_or_a_preemption_requeues_and_not_for_ever(
    run, srun, restarts, status, is_requeued
):
    got, calls = run(srun, restarts)
    assert (got, "scontrol requeue 7" in calls) == (status, is_requeued)
    assert ("Requeue=0" in calls) == (restarts == 10)


def test_every_core_is_used_and_the_log_is_kept(run):
    assert "--cpus-per-task=16" in run("exit 0")[1]
    assert "#SBATCH --open-mode=append" in SCRIPT.read_text()


def test_the_cron_job_ends_before_the_next_and_retries_only_what_may_succeed():
    job = yaml.safe_load((ROOT / "docker/cronjob.yaml").read_text())["spec"]["jobTemplate"]["spec"]
    pod = job["template"]["spec"]
    assert job["activeDeadlineSeconds"] + pod["terminationGracePeriodSeconds"] < 24 * 3600
    assert pod["restartPolicy"] == "Never"  # Kubernetes refuses a failure policy otherwise
    evicted, refused = job["podFailurePolicy"]["rules"]  # the first that matches decides
    assert (evicted["action"], refused["action"]) == ("Ignore", "FailJob")
    assert refused["onExitCodes"]["containerName"] == pod["containers"][0]["name"]
