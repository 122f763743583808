"""What is taken for a secret, and what is left alone."""

import json
import time

import pytest

from findings import KEY
from unspool.reports.masker import Masker

PEM = "-----BEGIN RSA PRIVATE" + " KEY-----\nMIIEabc\n-----END RSA PRIVATE KEY-----"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"use {KEY}.", "use [masked]."),
        ("\x1b[32msk-" + "a1" * 12, "\x1b[32m[masked]"),
        ("ghp_" + "aB3" * 12 + " AKIA" + "A1" * 8, "[masked] [masked]"),
        (f"a\n{PEM}\nb", "a\n[masked]\nb"),
        (PEM[:36], "[masked]"),
        ("curl -H 'Authorization: Basic YTpi' x", "curl -H 'Authorization: [masked]' x"),
        ("sent Bearer abc123def", "sent Bearer [masked]"),
        ("postgres://me:p@ss/w@db/x", "postgres://me:[masked]@db/x"),
        ("redis://:pw@db", "redis://:[masked]@db"),
        ("host=a password=hunter port=1", "host=a password=[masked] port=1"),
        ("a\nADMIN_PASSWORD=ab1&x;y(\\z\nb", "a\nADMIN_PASSWORD=[masked]\nb"),
        ("DB_PASSWORD=john.doe1984\nA_TOKEN=s.iyNU", "DB_PASSWORD=[masked]\nA_TOKEN=[masked]"),
        ("+SMTP_PASSWORD=$Qx7zz", "+SMTP_PASSWORD=[masked]"),
        (
            "SECRET_KEY_BASE=f00d GITHUB_TOKEN_2=a1",
            "SECRET_KEY_BASE=[masked] GITHUB_TOKEN_2=[masked]",
        ),
        ("DB_PWD=abc PWD=/srv", "DB_PWD=[masked] PWD=/srv"),
        ("db:\n  password: correct horse # old", "db:\n  password: [masked] # old"),
        (
            "curl -s -u ann:pw9 x; mysql -u a -ppw9",
            "curl -s -u ann:[masked] x; mysql -u a -p[masked]",
        ),
        ("<password>pw9</password>", "<password>[masked]</password>"),
        ('test /cfg/api_key "abc"', 'test /cfg/api_key "[masked]"'),
        (f" MIIEabcd\n QUJD==\n {PEM[-29:]}", f" [masked]\n {PEM[-29:]}"),
        ("PGPASSWORD=abc psql", "PGPASSWORD=[masked] psql"),
        ('export STRIPE_KEY="a b"', 'export STRIPE_KEY="[masked]"'),
        ("login --api-key abc --fast", "login --api-key [masked] --fast"),
        ("GET /a?access_token=abc&b=1", "GET /a?access_token=[masked]&b=1"),
        ('got {"clientSecret": "a\\"b"} back', 'got {"clientSecret": "[masked]"} back'),
        ('body "{\\"password\\": \\"abc\\"}"', 'body "{\\"password\\": \\"[masked]\\"}"'),
        ('{"a": "{\\"token\\": \\"abc\\"}"}', '{"a":"{\\"token\\":\\"[masked]\\"}"}'),
        ("/home/ana/x /Users/bo.b/y C:\\Users\\cy\\z", "~/x ~/y ~\\z"),
        ("/files/~1home~1ana~1x projects/-home-ana-app", "/files/~0~1x projects/~-app"),
    ],
)
def test_likely_secrets_are_masked(text, masked):
    assert Masker().text(text) == masked
    assert Masker().text(masked) == masked
    assert Masker(guesses=False).text(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "def login(password: str, token=get_token()):",
        "max_tokens=100 sort_key=name key=value input_tokens: 123456",
        "the task-1234567890123456 needs a bearer of news",
        "https://example.com/home/page http://localhost:8080/a@b",
        "API_KEY=$KEY\nAUTH_TOKEN=${A}\nSECRET=os.environ['A']\nTOKEN_URL=x\n  password: str = ''",
        "docker run --name mysql -p3306:3306",
        "password=$PASSWORD; if password == other: pass",
    ],
)
def test_ordinary_text_stays(text):
    assert Masker().text(text) == text


def test_the_lines_of_a_private_key_are_hidden_without_its_ends_too():
    masker, line = Masker(), "MIIEowIBAAKCAQEA" * 4
    masker.text(PEM.replace("MIIEabc", line))
    assert masker.text(f"@@\n {line}\n-a\n+b") == "@@\n [masked]\n-a\n+b"


def test_a_value_is_hidden_whole_where_its_line_has_been_joined_to_others():
    masker = Masker()
    masker.text("A=1\nDB_PASSWORD=ab1&cd2xyz")
    assert masker.text("A=1 DB_PASSWORD=ab1&cd2xyz B=2") == "A=1 DB_PASSWORD=[masked] B=2"


def test_values_keep_their_shape_and_keys_stay_distinct():
    value = {
        "auth": {"user": "ana", "ok": True},
        "headers": [["Cookie", "a"], {"name": "X-Api-Key", "value": "b"}],
        "files": {"/home/a/x": 1, "/home/b/x": 2},
        "people": {"ana": 1},
        "key": "colour",
    }
    before = json.dumps(value)
    assert Masker(["People"]).value(value) == {
        "auth": {"user": "[masked]", "ok": True},
        "headers": [["Cookie", "[masked]"], {"name": "X-Api-Key", "value": "[masked]"}],
        "files": {"~/x": 1, "~/x (2)": 2},
        "people": "[masked]",
        "key": "colour",
    }
    assert json.dumps(value) == before


def test_a_secret_once_found_is_masked_bare_and_clipped():
    masker = Masker()
    masker.value({"password": "swordfish"})
    assert masker.text("try swordfish, or sword…") == "try [masked], or [masked]…"
    assert "the values of password" in masker.account()


def test_the_users_own_home_is_masked_wherever_it_is(private_home):
    assert Masker().text(f"a{private_home}/x") == "a~/x"


@pytest.mark.parametrize(
    "unit", ["a", "token ", "://a:", "eyJ", "\\", 'key="', "password" + "\\" * 999]
)
def test_repetitive_text_takes_no_quadratic_time(unit):
    start = time.process_time()
    Masker().text("secret " + unit * (300_000 // len(unit)))
    assert time.process_time() - start < 5
