import email
import email.policy
import json
import socket
import ssl

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from support.cli import is_alive, until

RECORDER = """
[notify]
command = 'echo "$JOBFIT_EVENT $JOBFIT_BATCH $JOBFIT_SUCCEEDED $JOBFIT_FAILED $JOBFIT_FAILED_JOB" >> told'
"""
PASSWORD = "correct horse"


def told(jobfit, count=0, name="told"):
    """The notifier runs in the home folder."""
    path = jobfit.base / "home" / name

    def lines():
        return [line.strip() for line in path.read_text().splitlines()] if path.exists() else []

    until(lambda: len(lines()) >= count, what=f"{count} notifications")
    return lines()


def run_to_the_end(jobfit, *args, **options):
    """The worker leaves only when it has made its deliveries."""
    jobfit.submit("--no-worker", *args, **options)
    return jobfit.run("worker", "--exit-when-idle")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class MailServer:
    def __init__(self, folder):
        authority = trustme.CA()
        self.ca_file = folder / "ca.pem"
        authority.cert_pem.write_to_path(self.ca_file)
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(self.context)
        self.mails, self.recipients, self.logins, self.refusals = [], [], [], []
        self.controller, self.unknown = None, []

    def start(self, **options):
        self.controller = Controller(
            self, "127.0.0.1", free_port(), server_hostname="test", ready_timeout=60, **options
        )
        self.controller.start()
        return f"127.0.0.1:{self.controller.port}"

    def start_guarded(self):
        return self.start(
            tls_context=self.context, require_starttls=True, auth_required=True, authenticator=self.check
        )

    def check(self, server, session, envelope, mechanism, login):
        self.logins.append((login.login.decode(), login.password.decode()))
        return AuthResult(success=self.logins[-1] == ("me", PASSWORD), handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.unknown:
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.refusals:
            return self.refusals.pop()
        self.greeting = session.host_name
        self.recipients.append(envelope.rcpt_tos)
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@pytest.fixture
def smtp(tmp_path):
    server = MailServer(tmp_path)
    yield server
    if server.controller:
        server.controller.stop()


def configure_mail(jobfit, text="", **keys):
    lines = (f"{key} = {json.dumps(value, default=str)}\n" for key, value in keys.items())
    jobfit.configure(f'{text}\n[notify.mail]\nto = ["me@example.org", "lab@example.org"]\n' + "".join(lines))


def test_the_first_failure_is_told_at_once_and_the_end_later(jobfit):
    jobfit.configure(RECORDER)
    gate = jobfit.gate()
    jobfit.submit("-j", 1, "--commands", "-", "--kind", "one", input=f"false\nfalse\n{gate.line}\n")
    gate.wait()
    assert [line.split()[::4] for line in told(jobfit, 1)] == [["failure", "1"]]
    gate.open()
    assert told(jobfit, 2)[1:] == ["end 1 1 2 1"]


def test_a_resumed_batch_is_told_of_again(jobfit):
    jobfit.configure(RECORDER)
    jobfit.submit("--", "test", "-e", "mended")
    assert told(jobfit, 2) == ["failure 1 0 1 1", "end 1 0 1 1"]
    jobfit.run("resume", 1)
    assert told(jobfit, 4)[2:] == ["failure 1 0 1 1", "end 1 0 1 1"]
    jobfit.write("mended", "")
    jobfit.run("resume", 1)
    assert told(jobfit, 5)[4:] == ["end 1 1 0"]


def test_an_attempt_that_is_retried_is_no_failure(jobfit):
    jobfit.configure(RECORDER)
    run_to_the_end(jobfit, "--retries", 1, "-c", '[ "$JOBFIT_ATTEMPT" = 2 ]')
    assert told(jobfit) == ["end 1 1 0"]


@pytest.mark.slow
def test_a_batch_that_is_blocked_or_runs_no_process_has_ended_too(jobfit):
    jobfit.configure(RECORDER + 'on = ["end"]')
    jobfit.submit("--no-worker", "--", "false")
    jobfit.submit("--no-worker", "--after", 1, "--", "true")
    run_to_the_end(jobfit, "--after-any", 2, "--barrier")
    assert sorted(told(jobfit)) == ["end 1 0 1 1", "end 2 0 1", "end 3 1 0"]


@pytest.mark.slow
def test_what_ended_with_no_worker_is_told_by_the_next(jobfit):
    jobfit.configure(RECORDER)
    gate = jobfit.gate()
    jobfit.submit("-c", gate.line)
    gate.wait()
    jobfit.kill_worker()
    gate.open()
    jobfit.wait_for(1, "done")
    assert told(jobfit) == []
    jobfit.run("worker", "--once")
    assert told(jobfit) == ["end 1 1 0"]


@pytest.mark.slow
def test_what_ended_before_notifications_were_set_up_is_not_told(jobfit):
    run_to_the_end(jobfit, "--", "true")
    jobfit.configure(RECORDER)
    run_to_the_end(jobfit, "--", "true")
    assert told(jobfit) == ["end 2 1 0"]


def test_a_name_stays_text_and_the_environment_is_the_submitters(jobfit):
    jobfit.configure("""
        [notify]
        command = 'printf "%s\\n" "$JOBFIT_BATCH_NAME" "$JOBFIT_MESSAGE" "$DISPLAY" > told; cat > body'
    """)
    name = "'\"; $(touch ran) `touch ran` %s"
    run_to_the_end(jobfit, "--name", name + "\x1b[2J", "--", "true", env={"DISPLAY": ":7"})
    assert told(jobfit) == [rf"{name}\x1b[2J", rf"batch 1 ({name}\x1b[2J) ended: 1 done", ":7"]
    assert "Jobs:      1 (1 done)" in told(jobfit, name="body")
    assert not list(jobfit.base.rglob("ran"))


@pytest.mark.slow
def test_a_notifier_that_hangs_delays_no_job_and_is_repeated_if_the_worker_leaves(jobfit):
    gate = jobfit.gate()
    jobfit.configure(
        f'[notify]\ntimeout = "10m"\ncommand = {json.dumps(gate.line + "; echo $JOBFIT_BATCH >> told")}'
    )
    jobfit.submit("--", "true")
    (notifier,) = gate.wait()
    jobfit.submit("--wait", "--", "true")
    assert is_alive(notifier)
    jobfit.run("worker", "--stop")
    until(lambda: not is_alive(notifier))
    gate.open()
    jobfit.run("worker", "--exit-when-idle")
    assert told(jobfit) == ["1", "2"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "cause"),
    [("echo no display >&2; exit 3", "it exited with 3: no display"), ("sleep 600", "it took over 2s")],
)
def test_a_notifier_that_fails_is_logged_and_shown_by_doctor(jobfit, line, cause):
    jobfit.configure(f'[notify]\ntimeout = "2s"\ncommand = "{line}"')
    assert cause in run_to_the_end(jobfit, "--", "true").stderr
    assert jobfit.job(1)["state"] == "done"
    assert f"the latest command failed: {cause}" in jobfit.run("doctor").stdout
    until(lambda: not jobfit.processes(), what="the notifier to be ended")


def test_one_mail_tells_of_a_failure_that_ends_its_batch(jobfit, smtp):
    configure_mail(jobfit, server=smtp.start())
    run_to_the_end(jobfit, "--name", "größe", "-c", "echo $TOKEN >&2; exit 4", env={"TOKEN": "s3cret"})
    (mail,) = smtp.mails
    assert smtp.recipients == [["me@example.org", "lab@example.org"]]
    assert "." in smtp.greeting  # Strict servers want a full name or an address.
    assert (mail["From"], mail["Subject"]) == ("me@example.org", "jobfit: batch 1 (größe) ended: 1 failed")
    assert "job 1 (größe) failed" in mail.get_content()
    assert "jobfit resume --batch 1" in mail.get_content()
    assert "s3cret" not in mail.get_content()


@pytest.mark.parametrize("name", ["x\r\nBcc: other@example.org\r\n\r\n.\r\n", "=?utf-8?q?x=0ABcc:_other?="])
def test_a_name_adds_no_header(jobfit, smtp, name):
    configure_mail(jobfit, server=smtp.start())
    run_to_the_end(jobfit, "--name", name, "--", "true")
    (mail,) = smtp.mails
    assert "Bcc" not in mail
    assert mail["Subject"].endswith(") ended: 1 done")


@pytest.mark.parametrize("source", ["password_env", "password_file"])
def test_mail_goes_over_starttls_with_a_password(jobfit, smtp, source):
    (jobfit.base / "SECRET").write_text(PASSWORD + "\r\n")
    configure_mail(jobfit, server=smtp.start_guarded(), ca_file=smtp.ca_file, user="me", **{source: "SECRET"})
    run_to_the_end(jobfit, "--", "true", env={"SECRET": PASSWORD} if source == "password_env" else {})
    assert smtp.logins == [("me", PASSWORD)]
    assert len(smtp.mails) == 1
    assert PASSWORD not in jobfit.run("config", env={"SECRET": PASSWORD}).stdout


def test_mail_goes_over_implicit_tls(jobfit, smtp):
    configure_mail(jobfit, server=smtp.start(ssl_context=smtp.context), tls="implicit", ca_file=smtp.ca_file)
    assert "the test mail went through" in jobfit.run("doctor", "--notify").stdout
    assert [mail["Subject"] for mail in smtp.mails] == ["jobfit: this is a test notification"]


@pytest.mark.filterwarnings("ignore:.*AUTH")
@pytest.mark.parametrize("cause", ["certificate verify failed", "STARTTLS extension not supported"])
def test_the_password_is_kept_from_a_server_that_cannot_be_trusted(jobfit, smtp, cause):
    plain = {"authenticator": smtp.check, "auth_require_tls": False}
    server = smtp.start(**plain) if "STARTTLS" in cause else smtp.start_guarded()
    configure_mail(jobfit, server=server, user="me", password_env="SECRET")
    assert cause in jobfit.run("doctor", "--notify", env={"SECRET": PASSWORD}, code=3).stdout
    assert smtp.logins == smtp.mails == []


@pytest.mark.parametrize(("password", "cause"), [("wrong horse", "535"), ("", "SECRET"), ("hörse", "ASCII")])
def test_a_bad_password_is_explained_and_not_shown(jobfit, smtp, password, cause):
    configure_mail(
        jobfit, server=smtp.start_guarded(), ca_file=smtp.ca_file, user="me", password_env="SECRET"
    )
    said = jobfit.run("doctor", "--notify", env={"SECRET": password}, code=3).stdout.splitlines()[-1]
    assert cause in said
    assert "rse" not in said


@pytest.mark.slow
def test_mail_that_was_refused_is_sent_again(jobfit, smtp):
    smtp.refusals.append("451 try later")
    configure_mail(jobfit, server=smtp.start())
    jobfit.submit("--no-worker", "--", "true")
    jobfit.start("worker")
    until(lambda: smtp.mails)
    assert "451 try later" in (jobfit.state / "hosts/local/worker.log").read_text()
    until(lambda: "failed" not in jobfit.run("doctor").stdout)
    assert len(smtp.mails) == 1


def test_one_refused_recipient_is_named_and_the_others_get_one_mail(jobfit, smtp):
    smtp.unknown.append("lab@example.org")
    configure_mail(jobfit, server=smtp.start())
    run_to_the_end(jobfit, "--", "true")
    assert "refused lab@example.org (550 no such user)" in " ".join(
        jobfit.run("doctor", code=None).stdout.split()
    )
    assert smtp.recipients == [["me@example.org"]]


def test_a_silent_mail_server_delays_neither_jobs_nor_the_command(jobfit):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        configure_mail(jobfit, RECORDER + 'timeout = "10m"', server=f"127.0.0.1:{silent.getsockname()[1]}")
        jobfit.submit("--", "true")
        with silent.accept()[0]:
            jobfit.submit("--wait", "--", "true")
            assert told(jobfit, 2) == ["end 1 1 0", "end 2 1 0"]
            jobfit.run("worker", "--stop")


def test_with_no_server_mail_goes_to_sendmail(jobfit):
    program = jobfit.write("sendmail", '#!/bin/sh\necho "$@" > told; cat > mail\n', 0o755)
    configure_mail(jobfit, sendmail=program)
    run_to_the_end(jobfit, "--", "true")
    assert told(jobfit) == ["-i -- me@example.org lab@example.org"]
    assert "Subject: jobfit: batch 1 (true) ended: 1 done" in told(jobfit, name="mail")
