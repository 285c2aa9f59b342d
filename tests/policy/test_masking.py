"""Which values count as secret, and how they are hidden in text."""

import re
import shlex

import pytest

from jobfit.command.kinds import kind_of_line, without_values
from jobfit.command.values import values_of
from jobfit.model.plan import JobSpec, Plan, Step
from jobfit.model.secrets import is_secret, mask, mask_values, secrets_in


@pytest.mark.parametrize(
    "pair",
    """API_TOKEN=abc token=abc password=123456 PGPASSWORD=abc MYSQL_PWD=abc db-pass=hunter
    apiKey=abc api_key=abc
    AWS_SECRET_ACCESS_KEY=abc client.secret=abc OPENAI_KEY=abcdefgh key=sk-Zq81xw TOKEN_PROD=ghp_Zq81xw
    hf_token2=abc GITHUB_PAT=ghp_Zq81xw passphrase=abc""".split(),  # noqa: SIM905
)
def test_a_name_says_that_its_value_is_secret(pair):
    assert is_secret(*pair.split("="))


@pytest.mark.parametrize(
    "pair",
    """max_tokens=100 tokenizer=bert key=chr1 key=sample_2024 batch_key=donor eos_token=</s> token_budget=4000
    pass=2 PWD=/home/me password_file=pw.txt SSH_AUTH_SOCK=/tmp/a1B2c3 use_token=true author=McCarthy1960
    TOKENIZERS_PARALLELISM=false path=aB3dE5gH7 key=data/run1a2.csv monkey=rhesus""".split(),  # noqa: SIM905
)
def test_names_that_only_sound_so_are_left_alone(pair):
    assert not is_secret(*pair.split("="))
    assert mask(f"tool --{pair} {pair}") == f"tool --{pair} {pair}"


@pytest.mark.parametrize(
    "shown",
    [
        "tool --token *** in.txt",
        "tool --api-key=*** -n 3",
        "tool --token \\\n  *** -n 3",
        "API_TOKEN=*** tool; ls",
        "docker run --env=DB_PASSWORD=*** image",
        "sh -c 'tool --token ***' --out 'x'",
        "git clone https://me:***@example.org/a@b",
        "git clone https://***@example.org/a",
        "curl 'https://example.org/?a=1&access_token=***&b=2'",
        "curl -H 'Authorization: ***' example.org",
        "curl -s -u me:*** example.org",
        "./mysql -uroot -p*** db",
        "sshpass -p *** ssh -p 22 host",
        "java -Ddb.password=*** -jar a.jar",
    ],
)
def test_text_that_names_a_secret_hides_just_that(shown):
    assert mask(shown.replace("***", "tok-Zq81xw")) == shown
    assert mask(shown) == shown


@pytest.mark.parametrize("secret", ["two words", "it's", "a&b;c", "$dollar", 'q"q', "back\\slash", "abc"])
def test_quoting_hides_no_secret_from_the_mask(secret):
    for text in (
        mask(shlex.join(["tool", "--password", secret, "end"])),
        mask(shlex.join(["tool", f"--password={secret}", "end"])),
        mask(shlex.join(["tool", secret, "end"]), [secret]),
        mask(f"tool password={secret!r} end"),
    ):
        assert re.sub("'|--|password|=", "", text).split() == ["tool", "***", "end"]


@pytest.mark.parametrize(
    "text",
    [
        'tool --token "$TOKEN" --password {password} --secret $(cat file) https://me:$PW@host',
        "tool --password --verbose; mkdir -p out; echo the token is missing; ssh://git@host:22/a",
        "apptainer exec docker://ubuntu:22.04@sha256:0a1b https://host:8080/@me",
        "cannot run get-token: No such file or directory",
    ],
)
def test_what_only_stands_for_a_secret_is_shown(text):
    assert mask(text) == text


def test_a_known_secret_is_hidden_without_its_name():
    known = secrets_in({"password": "abc", "url": "ftp://me:hunter2@host", "n": "3"}, ["x --token Zq81xw"])
    assert mask("abc abcd -pabc hunter2 3 xZq81xwx", known) == "*** abcd -p*** *** 3 x***x"
    assert mask_values({"token": "t", "url": "s3://a:b/b@c"}) == {"token": "***", "url": "s3://a:***@c"}


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("mysql -uroot -pCorrectHorse db", "mysql -p -u"),
        ("tool -phunter -Dpass=x -pZq81xw", "tool -D -p"),
        ("bash -c 'mysql -psecretword | gzip -9'", "bash (mysql -p; gzip) -c"),
        ("srun --token abcdef tool", "srun *** --token"),
        ("mytools https://me:pw@host", "mytools ***"),
        ("find . -name x -maxdepth 2 | tar -xzf -", "find -maxdepth -name; tar -xzf"),
        ("blastn -query a -num_threads 2", "blastn -num_threads -query"),
        ("java -Xmx4g -jar picard.jar", "java picard.jar -Xmx -jar"),
        ("gatk HaplotypeCaller --input a", "gatk HaplotypeCaller --input"),
    ],
)
def test_a_kind_has_the_names_of_flags_and_no_value(line, kind):
    assert kind_of_line(line) == kind == without_values(kind)


def learned(line):
    return values_of(Plan((Step("step", "kind", "shell", line),), "/"), JobSpec("job"), 0)


@pytest.mark.parametrize(
    "line",
    [
        *(f"tool -p{word} after" for word in ("hunter", "hunter=x", "hunter2x", "a-hunter", "%hunter")),
        "tool hunterA1b2C3==",
        "mysql -p987654",
        "tool --password 987654",
    ],
)
def test_no_word_is_learned_as_a_value_or_as_its_name(line):
    assert learned(line) and not re.search("hunter|987654", repr(learned(line)))


def test_words_that_are_joined_to_a_flag_can_still_be_told_apart():
    assert learned("fit -mlarge") == learned("fit -mlarge") != learned("fit -msmall")
