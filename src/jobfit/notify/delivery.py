"""Delivers one notification: to the user's command, to sendmail, or to an SMTP server."""

import contextlib
import os
import shutil
import signal
import smtplib
import ssl
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

from jobfit.model.text import printable
from jobfit.model.units import format_duration
from jobfit.queue.notifications import Message
from jobfit.settings.notify import MailSettings, NotifySettings, Server
from jobfit.system.tails import read_tail

_SENDMAIL_FOLDERS = ("/usr/sbin", "/usr/lib")
_SAID_BYTES = 500


class _Failed(Exception):
    pass


class NoticeDelivery:
    def __init__(
        self, settings: NotifySettings, channel: str, message: Message, environment: Mapping[str, str]
    ) -> None:
        self._settings = settings
        self._channel = channel
        self._message = message
        self._environment = environment
        self._process: subprocess.Popen[bytes] | None = None
        self.has_reached_some = False
        """Set if the server took the mail for some recipients only. It is then not sent again."""

    def run(self) -> str | None:
        """Sends the notification and waits. Returns why it failed, or None."""
        settings, message = self._settings, self._message
        try:
            if self._channel == "mail" and settings.mail:
                self._send_mail(settings.mail)
            else:
                argv = ["bash", "--norc", "-e", "-o", "pipefail", "-c", settings.command or ""]
                self._run_program(argv, message.body.encode(), message.variables)
        except Exception as error:  # No failure of a notification may end the worker.
            return printable(_cause(error) or repr(error))
        return None

    def abandon(self) -> None:
        """Kills the program that is delivering it, if any. Another thread may call it."""
        if self._process and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _send_mail(self, settings: MailSettings) -> None:
        mail = _compose(settings, self._message)
        if server := settings.server:
            password = self._password(server)
            try:
                self._talk_to(server, password, mail)
            except (OSError, ValueError) as error:
                raise _Failed(f"{server.host}:{server.port}: {_cause(error)}") from None
            return
        folders = os.pathsep.join([*os.get_exec_path(self._environment), *_SENDMAIL_FOLDERS])
        program = shutil.which(settings.sendmail or "sendmail", path=folders)
        if not program:
            raise _Failed(f"there is no program {settings.sendmail or 'sendmail'}; set notify.mail.server")
        self._run_program([program, "-i", "--", *settings.recipients], mail.as_bytes(), {})

    def _talk_to(self, server: Server, password: str, mail: EmailMessage) -> None:
        context = None if server.tls == "none" else ssl.create_default_context(cafile=server.ca_file)
        address, timeout_s = (server.host, server.port), self._settings.timeout_s
        client = (
            smtplib.SMTP_SSL(*address, timeout=timeout_s, context=context)
            if server.tls == "implicit"
            else smtplib.SMTP(*address, timeout=timeout_s)
        )
        with contextlib.closing(client):
            if server.tls == "starttls":
                client.starttls(context=context)
            if server.user:
                client.login(server.user, password)
            refused = client.send_message(mail)
            with contextlib.suppress(OSError):  # it has been accepted, and must not be sent again
                client.quit()
        if refused:
            self.has_reached_some = True
            said = (f"{name} ({code} {os.fsdecode(words)})" for name, (code, words) in refused.items())
            raise _Failed(
                f"{server.host}:{server.port} refused {', '.join(said)}, and took it for the others"
            )

    def _password(self, server: Server) -> str:
        password = ""
        if server.password_file:
            with open(server.password_file, "rb") as file:
                password = file.readline().decode("utf-8-sig", "replace").rstrip("\r\n")
        elif name := server.password_env:
            password = self._environment.get(name) or os.environ.get(name, "")
            if not password:
                raise _Failed(f"{name}, the mail password, is set for neither the submitter nor the worker")
        if not password.isascii():  # smtplib's own error would quote a part of it
            raise _Failed("the mail password has characters outside ASCII, which cannot be sent")
        return password

    def _run_program(self, argv: Sequence[str], text: bytes, variables: Mapping[str, str]) -> None:
        # Files, not pipes: a program that it leaves in the background would hold a pipe open.
        with tempfile.TemporaryFile() as stdin, tempfile.NamedTemporaryFile() as output:
            os.pwrite(stdin.fileno(), text, 0)
            home = os.path.expanduser("~")
            self._process = process = subprocess.Popen(
                argv,
                stdin=stdin,
                stdout=output,
                stderr=output,
                cwd=home if os.path.isdir(home) else "/",
                env={**self._environment, **variables},
                start_new_session=True,
            )
            try:
                code = process.wait(self._settings.timeout_s)
            except subprocess.TimeoutExpired:
                raise _Failed(f"it took over {format_duration(self._settings.timeout_s)}") from None
            finally:
                self.abandon()
                process.wait()
            if code:
                said = " ".join(read_tail(output.name, _SAID_BYTES).decode(errors="replace").split())
                ending = f"it exited with {code}" if code > 0 else f"it was ended by signal {-code}"
                raise _Failed(f"{ending}: {said}" if said else ending)


def _compose(settings: MailSettings, message: Message) -> EmailMessage:
    mail = EmailMessage()
    mail["From"], mail["To"] = settings.sender, ", ".join(settings.recipients)
    # The library would decode a name that looks like an encoded word, line breaks and all.
    mail["Subject"] = "jobfit: " + message.subject.replace("=?", "= ?")
    mail["Date"] = formatdate(localtime=True)
    mail["Message-ID"] = make_msgid(domain=os.uname().nodename)
    mail["Auto-Submitted"] = "auto-generated"
    mail.set_content(message.body, cte="quoted-printable")
    return mail


def _cause(error: Exception) -> str:
    if isinstance(error, smtplib.SMTPResponseException):
        return f"{error.smtp_code} {os.fsdecode(error.smtp_error)}"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)
