"""Gambit's file formats: normal-form games (.nfg), game trees (.efg) and GUI workbooks (.gbt).

An .nfg file is parsed here because pygambit's reader takes a second to import, is quadratic in the
number of outcomes, and rejects labels and outcomes that real files have.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from xml.etree import ElementTree

import numpy as np

from gambit_bridge.core.errors import InputError, format_value
from gambit_bridge.core.game import validate_matrix_size
from gambit_bridge.core.rational import (
    ZERO,
    Matrix,
    Number,
    Vector,
    format_exact,
    parse_number,
    to_object_array,
)
from gambit_bridge.core.validation import parse_integer

_QUOTED_STRING = re.compile(r'"(?:[^"\\]|\\.)*"', re.DOTALL)
_NFG_TOKEN = re.compile(_QUOTED_STRING.pattern + r'|[{}"]|[^\s,{}"]+', re.DOTALL)
_EFG_CHANCE_OR_TERMINAL_NODE = re.compile(r"\b[ct]\s+\d+\s*\{([^}]*)\}")
_GBT_TEXT_ELEMENT = re.compile(
    r"(<(nfgfile|efgfile|description)>)(?!\s*<!\[CDATA)(.*?)(</\2>|\Z)", re.DOTALL
)
_UNESCAPED_XML_CHARACTER = re.compile(r"[<>]|&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[\da-fA-F]+);)")


@dataclass(frozen=True)
class NormalFormGame:
    """The content of an .nfg file. `labels` and `payoffs` have one entry per player."""

    title: str
    players: Sequence[str]
    labels: Sequence[Sequence[str]]
    description: str
    payoffs: Sequence[Matrix]

    def to_text(self) -> str:
        """Return the .nfg text. All strings must already be valid for Gambit."""
        # The first player's action changes fastest.
        by_player = [_format_payoffs(self.payoffs[0]).T, _format_payoffs(self.payoffs[1].T)]
        lines = (" ".join(column.ravel().tolist()) for column in np.stack(by_player, axis=-1))
        return (
            f'NFG 1 R "{self.title}" {_format_names(self.players)}\n'
            f"{{ {' '.join(map(_format_names, self.labels))} }}\n"
            f'"{self.description}"\n\n' + "\n".join(lines) + "\n"
        )


@dataclass(frozen=True)
class ExtensiveFormGame:
    """A game tree in which chance selects the attacker's type, unobserved by the defender."""

    title: str
    players: Sequence[str]
    type_names: Sequence[str]
    type_priors: Sequence[Number]
    labels: Sequence[Sequence[str]]  # the defender's actions, then each type's
    description: str
    payoffs: Sequence[tuple[Matrix, Matrix]]  # per type: the defender's and the attacker's

    def to_text(self) -> str:
        """Return the .efg text. All strings must already be valid for Gambit."""
        lines = [
            f'EFG 2 R "{self.title}" {_format_names(self.players)}',
            f'"{self.description}"',
            "",
        ]
        if len(self.type_names) > 1:
            priors = map('"{}" {}'.format, self.type_names, map(format_exact, self.type_priors))
            lines.append(f'c "" 1 "type" {{ {" ".join(priors)} }} 0')
        outcome_numbers = count(1)
        for agent_index, (name, matrices) in enumerate(zip(self.type_names, self.payoffs), 1):
            lines.append(f'p "" 1 1 "{self.players[0]}" {_format_names(self.labels[0])} 0')
            node = f'p "" 2 {agent_index} "{name}" {_format_names(self.labels[agent_index])} 0'
            for defender_row, attacker_row in zip(*matrices):
                lines.append(node)
                lines += (
                    f't "" {n} "o{n}" {{ {format_exact(defender)}, {format_exact(attacker)} }}'
                    for defender, attacker, n in zip(defender_row, attacker_row, outcome_numbers)
                )
        return "\n".join(lines) + "\n"


def _format_names(names: Sequence[str]) -> str:
    return "{ " + " ".join(f'"{name}"' for name in names) + " }"


def _format_payoffs(payoffs: Matrix) -> Matrix:
    """Return `payoffs` as exact strings. Runs of equal values are common, and formatted once."""
    values = payoffs.ravel()
    starts_run = np.append(True, values[1:] != values[:-1])
    run_texts = to_object_array(map(format_exact, values[starts_run]))
    run_indices = starts_run.cumsum() - 1
    return run_texts[run_indices].reshape(payoffs.shape)


class _TokenStream:
    """The tokens of an .nfg file, with one token of lookahead."""

    def __init__(self, text: str) -> None:
        self._tokens = (match[0] for match in _NFG_TOKEN.finditer(text))
        self.lookahead = next(self._tokens, "")

    def read_token(self, prefix: str = "") -> str:
        """Consume and return the next token, which must start with `prefix`."""
        token, self.lookahead = self.lookahead, next(self._tokens, "")
        if not token:
            raise InputError("it is truncated")
        if not token.startswith(prefix) or token == '"':
            raise InputError(f"found {format_value(token)} where {prefix or 'a number'} should be")
        return token

    def read_string(self) -> str:
        return re.sub(r'\\(["\\])', r"\1", self.read_token('"')[1:-1])

    def iter_list(self) -> Iterator[None]:
        """Consume the braces of a list, and yield once per item for the caller to read it."""
        self.read_token("{")
        while self.lookahead != "}":
            yield
        self.read_token()

    def read_remaining(self, expected_count: int, noun: str) -> list[str]:
        """Return the last `expected_count` tokens. `noun` names them if the count differs."""
        tokens = [self.lookahead, *islice(self._tokens, expected_count)] if self.lookahead else []
        if len(tokens) != expected_count:
            quantifier = "too many" if len(tokens) > expected_count else "too few"
            raise InputError(f"it has {quantifier} {noun}; {expected_count:,} are needed")
        return tokens


def parse_nfg(text: str, source: object) -> NormalFormGame:
    """Return the two-player game in `text`, in payoff or outcome format, from the file `source`."""
    try:
        return _read_game(_TokenStream(text))
    except InputError as error:
        raise InputError(f"{source} is not a two-player .nfg game: {error}") from None


def _read_game(tokens: _TokenStream) -> NormalFormGame:
    for prefix in ("NFG", "1", ""):
        tokens.read_token(prefix)
    title = tokens.read_string()
    players = [tokens.read_string() for _ in tokens.iter_list()]
    if len(players) != 2:
        raise InputError(f"it has {len(players)} players")
    # Each player has either a list of labels or an action count.
    actions: list[list[str] | int] = [
        [tokens.read_string() for _ in tokens.iter_list()]
        if tokens.lookahead == "{"
        else parse_integer(tokens.read_token(), "a number of actions")
        for _ in tokens.iter_list()
    ]
    if len(actions) != 2 or [] in actions:
        raise InputError("each player needs a list of actions")
    row_count, column_count = (a if isinstance(a, int) else len(a) for a in actions)
    validate_matrix_size(row_count, column_count)
    labels = [[str(k + 1) for k in range(a)] if isinstance(a, int) else a for a in actions]
    description = tokens.read_string() if tokens.lookahead.startswith('"') else ""

    if tokens.lookahead == "{":
        outcomes = [[ZERO] * 2] + [_read_outcome(tokens) for _ in tokens.iter_list()]
        outcome_indices = [
            parse_integer(token, "an outcome's number", 0)
            for token in tokens.read_remaining(row_count * column_count, "outcomes")
        ]
        if max(outcome_indices) >= len(outcomes):
            raise InputError(f"there is no outcome {max(outcome_indices)}")
        payoffs = to_object_array(payoff for k in outcome_indices for payoff in outcomes[k])
    else:
        payoff_tokens = tokens.read_remaining(2 * row_count * column_count, "payoffs")
        values = {token: parse_number(token, "a payoff") for token in set(payoff_tokens)}
        payoffs = to_object_array(map(values.get, payoff_tokens))
    matrices = list(payoffs.reshape(column_count, row_count, 2).T)
    return NormalFormGame(title, players, labels, description, matrices)


def _read_outcome(tokens: _TokenStream) -> list[Number]:
    tokens.read_token("{")
    tokens.read_string()
    payoffs = [parse_number(tokens.read_token(), "a payoff") for _ in range(2)]
    tokens.read_token("}")
    return payoffs


def is_efg_text(text: str) -> bool:
    return text.lstrip().startswith("EFG")


def parse_efg_numbers(text: str, source: object) -> list[Number]:
    """Return the type priors and payoffs of the .efg `text` in file order; they identify a game."""
    number_lists = _EFG_CHANCE_OR_TERMINAL_NODE.findall(_QUOTED_STRING.sub(" ", text))
    tokens = " ".join(number_lists).replace(",", " ").split()
    return [parse_number(token, f"a payoff in {source}") for token in tokens]


def format_gbt(game: NormalFormGame, description: str, profiles: Iterable[Vector]) -> str:
    """Return a workbook with `game` and one analysis, which lists `profiles`."""
    # The GUI crashes on an analysis with no description, or a profile with no type.
    entries = "".join(
        f'<profile type="mixed">\n{",".join(map(str, p))}\n</profile>\n' for p in profiles
    )
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        '<gambit:document xmlns:gambit="http://gambit.sourceforge.net/" version="0.1">\n'
        f"<game>\n<nfgfile>\n{game.to_text()}</nfgfile>\n"
        f'<analysis type="list">\n<description>\n{description}\n</description>\n'
        f"{entries}</analysis>\n</game>\n</gambit:document>\n"
    )


def parse_gbt(document: str, source: object) -> tuple[NormalFormGame | str, list[str]]:
    """Return the game in the workbook `document`, or its .efg text, and each profile's text."""
    try:
        root = ElementTree.fromstring(_GBT_TEXT_ELEMENT.sub(_escape_content, document.strip()))
    except ElementTree.ParseError as error:
        raise InputError(f"{source} is not a valid Gambit workbook: {error}") from error
    nfg_text, efg_text = root.findtext("game/nfgfile"), root.findtext("game/efgfile")
    game = efg_text if nfg_text is None else parse_nfg(nfg_text, source)
    if game is None:
        raise InputError(f"{source} contains no game")
    return game, [profile.text or "" for profile in root.iter("profile")]


def _escape_content(element: re.Match[str]) -> str:
    """Return `element` as valid XML. Gambit does not escape & or < in labels and descriptions."""
    start_tag, _, content, end_tag = element.groups()
    escaped = _UNESCAPED_XML_CHARACTER.sub(lambda match: f"&#{ord(match[0])};", content)
    return start_tag + escaped + end_tag
