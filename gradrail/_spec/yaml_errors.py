"""Says what is wrong with a YAML text in a writer's words, and not in its parser's."""

import re

from ruamel.yaml.error import MarkedYAMLError

_QUOTE = "Put the value in quotes."
_ALIGN = "Line it up with the fields beside it"
# A pattern for the parser's message, and what to say. `{line}` is where the faulty part began.
_WORDS = {
    r"character '\\t'": "there is a tab. Indent with spaces, not tabs.",
    r"character '(.+)' that cannot start": f"a value cannot begin with `{{0}}`. {_QUOTE}",
    r'duplicate key "(.*?)"': "`{0}` is a duplicate key. Give each field once.",
    r"mapping values are not allowed": "a `:` is out of place. Check the indentation, and that "
    "the line above has its own `:`. Put a value that holds `: ` in quotes.",
    r"could not find expected ':'": "line {line} needs a `:` and a space after the field's name.",
    r"flow mapping": "the `{{` of line {line} needs a `,` between fields, and a closing `}}`.",
    r"flow sequence": "the `[` of line {line} needs a `,` between values, and a closing `]`.",
    r"flow node": "a value is missing, or a bracket is not closed.",
    r"unknown escape|escape sequence": "a `\\` in double quotes is an escape. Use single ones.",
    r"quoted scalar": "the quote of line {line} is not closed.",
    r"sequence entries are not allowed": "a `-` is out of place. Write a list as [1, 2].",
    r"expected <block end>": f"this does not belong to what is above it. {_ALIGN}, and check the "
    "quotes and brackets.",
    r"single document|document start": "a spec is a single document. Remove the `---`, or "
    "what follows the closing bracket.",
    r"alias|anchor": f"a value that begins with `*` or `&` is an alias or an anchor. {_QUOTE}",
    r"\btag\b": f"a value that begins with `!` is a tag, which a spec has no use for. {_QUOTE}",
    r"block scalar": f"a value that begins with `>` or `|` starts a block of text. {_QUOTE}",
    r"unhashable": "a mapping stands where a field's name should. Remove the extra brackets.",
}


def in_words(error: MarkedYAMLError) -> str:
    cause = ", ".join(filter(None, (error.context, error.problem)))
    mark = error.context_mark or error.problem_mark
    for pattern, words in _WORDS.items():
        if found := re.search(pattern, cause):
            return words.format(*found.groups(), line=mark.line + 1 if mark else 1)
    return f"{cause}."
