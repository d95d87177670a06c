import json
import math

from gradrail._cli.terminal import say, say_json, say_table

HOSTILE = "\x1b[2J\x9b[red]a\rb"


def test_terminal_codes_and_markup_are_shown_as_text(capsys):
    say(HOSTILE)
    say_table(["NAME"], [[HOSTILE]])
    assert capsys.readouterr().out.count(r"\x1b[2J\x9b[red]a\rb") == 2


def test_json_is_strict_and_holds_no_control_character(capsys):
    say_json({"name": HOSTILE, "loss": -math.inf})
    line = capsys.readouterr().out.rstrip("\n")
    assert line.isprintable()
    assert json.loads(line) == {"name": HOSTILE, "loss": "-Infinity"}
