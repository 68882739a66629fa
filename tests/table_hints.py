"""Parse and apply the settings that an error about a robustness table suggests."""

import json
import re

import gambit_bridge as gb


def parse_hints(message):
    """Return every (setting, value) pair that `message` suggests."""
    layouts = re.findall(r"to (rows|columns|long)\b", message)
    measures = re.findall(r"to (error|success_rate|accuracy) if", message)
    lists = re.findall(r"data\.(\w+) to (\[.*?\])", message)
    quoted = re.findall(r"data\.([\w.]+) to (?:one of )?((?:'[^']*'(?:, )?)+)", message)
    return [
        *(("layout", layout) for layout in layouts),
        *(("values", measure) for measure in measures),
        *((name, json.loads(value)) for name, value in lists),
        *((name, value) for name, values in quoted for value in re.findall("'([^']*)'", values)),
    ]


def follow_hints(load_table, text, **settings):
    """Return the games that all hint sequences load. Each error must suggest a new setting."""
    try:
        return [load_table(text, **settings)]
    except gb.InputError as error:
        message = str(error)
    hints = parse_hints(message)
    assert hints, message
    assert not any(name in settings for name, _ in hints), message
    return [
        game
        for name, value in hints
        for game in follow_hints(load_table, text, **settings | {name: value})
    ]
