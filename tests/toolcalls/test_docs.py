"""The examples in docs/toolcalls.md do what the page says."""

import re
from pathlib import Path

import toolcalls
from toolcalls import FORMATS, FailureKind

PAGE = (Path(__file__).parents[2] / "docs" / "toolcalls.md").read_text(encoding="utf-8")


def test_each_example_prints_the_output_below_it(capsys):
    examples = re.findall(r"```python\n(.*?)```\s*```text\n(.*?)```", PAGE, re.DOTALL)
    assert len(examples) == PAGE.count("```python") > 0
    for code, output in examples:
        exec(code, {})
        assert capsys.readouterr().out == output


def test_every_exported_name_is_listed():
    assert [name for name in toolcalls.__all__ if not re.search(f"`{name}[`(]", PAGE)] == []


def test_every_format_and_failure_kind_is_listed():
    assert [name for name in (*FORMATS, *FailureKind) if f"| `{name}` |" not in PAGE] == []
