"""Settings as text: each is read as written, or refused with a start-up error that hides its value."""

import json
import random
from datetime import timedelta
from typing import Annotated

import pytest
from pydantic import AfterValidator, create_model

from benzene import StartupError
from benzene_hosting import Configuration, HostBuilder, Seconds, Startup
from benzene_hosting.configuration import read_settings
from benzene_hosting.http import Http
from tests.support import startup_error


def bind(hint, value):
    return Configuration({"s:x": value}).bind(create_model("Settings", x=(hint, ...)), "s").x


@pytest.fixture
def read(tmp_path):
    def read(name, text):
        (tmp_path / name).write_text(text, "utf-8")
        return Configuration(read_settings(tmp_path / name))

    return read


@pytest.mark.parametrize("text", ["1e-05", "2.5E+2", ".5", "5.", "+5"])
def test_a_duration_may_be_any_decimal_number(read, text):
    assert bind(Seconds, text) == float(text)
    settings = read("a.json", f'{{"x": {text}}}').bind(create_model("Settings", x=(timedelta, ...)))
    assert settings.x == timedelta(seconds=float(text))


def test_any_duration_reads_the_same_in_each_form():
    choose, model = random.Random(1).randrange, create_model("Settings", x=(list[Seconds], ...))
    for _ in range(100):
        d, h, m, s, fraction = choose(400), choose(24), choose(60), choose(60), f"{choose(1000):03}"
        seconds = timedelta(d, s, hours=h, minutes=m, milliseconds=int(fraction)).total_seconds()
        forms = f"{seconds}, {d}.{h:02}:{m:02}:{s:02}.{fraction}, P{d}DT{h}H{m}M{s}.{fraction}S"
        assert Configuration({"x": forms}).bind(model).x == pytest.approx([seconds] * 3, abs=1e-6)


@pytest.mark.parametrize("text", ["[a,b]", "[1, 2,]", '["a",]'])
def test_a_broken_json_list_is_not_split_at_its_commas(text):
    with pytest.raises(StartupError, match="valid list"):
        bind(list[str], text)


def test_an_item_of_a_list_may_begin_with_a_bracket():
    assert bind(list[str], "[::1]:80, [::2]") == ["[::1]:80", "[::2]"]


@pytest.mark.parametrize("value", [r"C:\data", r"C:\var", r"^\d+$", r"a\\\hunter2"])
def test_json_with_an_unknown_escape_is_refused_and_not_changed(read, value):
    with pytest.raises(StartupError, match="line 2: a backslash") as caught:
        read("a.json", f'{{ // It\'s "here\n"x": "{value}"}}')
    assert "hunter2" not in str(caught.value)


def test_json_with_comments_reads_as_it_does_without_them(read):
    rng = random.Random(1)

    def text():
        return "".join(rng.choices("\\\"'/*d,\n\x01é😀", k=rng.randrange(8)))

    for _ in range(50):
        items = [text() for _ in range(3)]
        written = (json.dumps(each, ensure_ascii=rng.random() < 0.5) for each in items)
        body = "".join(f"/* {text().replace('*', '')} */ {each}, // {text()!r}\n" for each in written)
        assert read("a.json", f'{{"x": [{body}]}}')["x"] == items


@pytest.mark.parametrize(
    "value", ["!!int hunter2", "!!bool hunter2", "!!timestamp hunter2", "!!float ''", "&a [*a]", "&a {b: *a}"]
)
def test_yaml_that_gives_no_value_is_refused_with_its_line(read, value):
    with pytest.raises(StartupError, match="line 2") as caught:
        read("a.yaml", f"a: 1\nx: {value}")
    assert "hunter2" not in str(caught.value)


def test_yaml_may_repeat_and_merge_what_it_has_named(read):
    config = read("a.yaml", "a: &a {x: [1]}\nb: *a\nc: {<<: *a, y: 2}")
    assert (config["b"], config["c"]) == ({"x": [1]}, {"x": [1], "y": 2})


@pytest.mark.parametrize("text", ["1\u0663", "9" * 5000], ids=["arabic digit", "too long"])
def test_digits_that_make_no_number_stay_text(read, text):
    assert read("a.yaml", f"x: {text}")["x"] == text


@pytest.mark.parametrize("lines", ["A='old'\nA=new", "A=old\nA='new'", "A='old'\nA=\"new\""])
def test_the_last_line_for_a_name_in_dotenv_wins_however_it_is_quoted(tmp_path, monkeypatch, lines):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text(lines)
    assert HostBuilder(Startup).build().config["a"] == "new"


@pytest.mark.parametrize(
    ("key", "value"),
    [("BENZENE__LOGGING", "debug"), ("benzene:http", False), ("BENZENE__HTTP", '{"port": 1}')],
)
def test_a_value_in_place_of_a_section_is_refused(key, value):
    text = startup_error(lambda app: app.mount(Http()), config={key: value}, host="server")
    assert f"{key} (from with_config) must be a section" in text


@pytest.mark.parametrize("value", [{}, None, ""])
def test_a_section_may_be_empty(value):
    assert HostBuilder(Startup).with_config({"benzene:host": value}).build().settings.threads == 64


def test_an_error_hides_a_value_that_a_validator_quotes_with_escapes():
    def refuse(value):
        raise ValueError(f"{value!r} is weak")

    with pytest.raises(StartupError, match=r"'\*\*\*' is weak"):
        bind(Annotated[str, AfterValidator(refuse)], "hunter\\2\n")
