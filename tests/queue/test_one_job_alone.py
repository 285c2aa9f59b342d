"""Whatever goes wrong with one job fails that job alone, and a worker that keeps crashing is reported."""


def test_a_step_with_a_checkpoint_runs_on_this_machine(jobfit):
    jobfit.write("p.toml", '[[step]]\nrun = "echo tree > x"\ncheckpoint = "USR1@5m"\ntime = "1h"\n')
    jobfit.run("run-local", "--protocol", "p.toml", "--out", "o")
    assert jobfit.read("o/p/x") == "tree\n"
