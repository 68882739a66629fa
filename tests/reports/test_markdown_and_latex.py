import random
import shutil
import subprocess
from itertools import pairwise

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt
from oracles import GAMES, load_example

import gambit_bridge as gb
from gambit_bridge.cli.commands import main
from gambit_bridge.reports.blocks import ReportTable
from gambit_bridge.reports.output import create_formatter
from gambit_bridge.reports.renderers import render_latex, render_markdown

NAMES = [
    *("[1] a|b", "*c* `d` _e_", r"<b>f</b> \g \|", "5% & #1 $x$ &amp;", "h_i^j ~~k~~ {l}"),
    *("ε=8/255 ℓ∞ Schöttle", "модель 模型 Ðę", '--m "n"'),
]


def create_game_with_markup_names():
    indices = range(len(NAMES))
    return gb.AACGame(
        accuracy=[0.95 - k * k / 200 for k in indices],
        robustness=[[k / 12] for k in indices],
        models=NAMES,
        attacks=["[pgd]"],
        r_max=0.3,
        title=NAMES[2],
    )


def create_all_answers(directory):
    game, detector = create_game_with_markup_names(), load_example("phishing")
    policy = gb.fit_policy(detector)
    return [
        *(gb.solve(game), gb.regimes(game), gb.compare(game), gb.fit_policy(game), policy),
        *(gb.solve(detector, "stackelberg"), gb.compare(detector), gb.pairs(detector)),
        *(gb.discretize(detector, points=5), gb.evaluate(policy, GAMES / "phishing_holdout.csv")),
        *(gb.check(game, gb.solve(game)), gb.export(game, directory / "game.nfg")),
        gb.solve_files([GAMES / "madry.toml", GAMES / "three_equilibria.toml"], jobs=1),
    ]


def parse_markdown_text(text):
    """Return the text of each paragraph, title and cell, and assert that it has no other markup."""
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    texts = []
    for opening, token in pairwise(tokens):
        if token.type == "inline":
            assert opening.tag in ("p", "th", "td")
            assert opening.level == (0 if opening.tag == "p" else 3)
            assert {child.type for child in token.children} <= {
                "text",
                "strong_open",
                "strong_close",
            }
            texts.append("".join(child.content for child in token.children))
    return texts


def iterate_block_text(blocks):
    for block in blocks:
        if isinstance(block, str):
            yield block
        else:
            yield from filter(None, [block.title])
            for row in (block.header or ("Item", "Value"), *block.rows):
                yield from map(str.strip, row)


def test_markdown_parses_back_to_every_answer(tmp_path):
    for answer in create_all_answers(tmp_path):
        blocks = [
            *create_formatter(answer).summarize_input(),
            *create_formatter(answer).build_blocks(),
        ]
        assert parse_markdown_text(answer.to_markdown()) == list(iterate_block_text(blocks))


def test_markdown_escapes_any_name():
    rng = random.Random(0)
    pieces = [*"\\`*_[]()<>|&#~$!-+=.:1aé ", "&lt;", "<a>", "http://a", "1. ", "---"]
    for _ in range(1000):
        name = "".join(rng.choices(pieces, k=rng.randint(1, 6))).strip() or "a"
        blocks = [name, ReportTable(name, (name, "b"), [("c", name)])]
        assert parse_markdown_text(render_markdown(blocks)) == list(iterate_block_text(blocks))


def test_latex_table_escapes_special_characters():
    text = render_latex([ReportTable("5%", ("a_b", "c"), [("[x] & ε", "-0.5"), ("*{y}", "1")])])
    assert r"\caption{5\%}" in text
    assert text.split("{tabular}")[1].splitlines() == [
        "{@{}lr@{}}",
        r"\toprule",
        r"a\_b & c \\",
        r"\midrule",
        r"{[}x] \& \ensuremath{\varepsilon} & $-$0.5 \\",
        r"{*}\{y\} & 1 \\",
        r"\bottomrule",
        r"\end",
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex and booktabs")
def test_latex_compiles_and_fits_the_page(tmp_path):
    characters = ["".join(map(chr, range(k, k + 8))) for k in range(0, 0x2300, 8)]
    long_table = ReportTable("Long", ("Name",), [(text,) for text in characters[4:]])
    parts = [
        *(answer.to_latex() for answer in create_all_answers(tmp_path)),
        render_latex([long_table]),
    ]
    body = "\n\\clearpage\n".join(parts)
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{preamble}\n{body}\n\\end{{document}}", encoding="ascii")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    process = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, errors="replace"
    )
    assert not process.returncode, process.stdout[-1000:]
    assert "Float too large" not in process.stdout


@pytest.mark.parametrize(("suffix", "marker"), [("md", "| ---"), ("TEX", r"\toprule")])
@pytest.mark.parametrize("command", [["regimes"], ["sweep", "--vary", "r_max=0.1,0.5"]])
def test_output_suffix_selects_the_format(tmp_path, command, suffix, marker):
    path = tmp_path / f"table.{suffix}"
    result = CliRunner().invoke(main, [*command, str(GAMES / "madry.toml"), "-o", str(path)])
    assert result.exit_code == 0
    assert marker in path.read_text()


def test_policy_command_prints_a_latex_summary(tmp_path):
    options = ["-o", str(tmp_path / "policy.json"), "--format", "latex"]
    result = CliRunner().invoke(main, ["policy", str(GAMES / "phishing.toml"), *options])
    assert result.stdout == gb.Policy.load(tmp_path / "policy.json").to_latex()
