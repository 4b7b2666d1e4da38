import re

import typer

from ringspar.cli.main import app
from ringspar.scenarios.sources import load_config
from scripts.settings_table import PAGE_PATH, render_page


def test_settings_table_is_current():
    assert PAGE_PATH.read_text() == render_page(), "run `make settings-table`"
    assert "| None |" not in PAGE_PATH.read_text(), "a setting has no description"


def test_documented_scenario_files_load(tmp_path):
    examples = re.findall(r"```toml\n(.*?)```", PAGE_PATH.read_text(), re.DOTALL)
    assert examples
    for example in examples:
        (tmp_path / "example.toml").write_text(example)
        assert f'"{load_config(tmp_path / "example.toml").scenario}"' in example


def test_manual_lists_every_command_and_flag():
    page = "".join(file.read_text() for file in PAGE_PATH.parent.glob("*.md"))
    for name, command in typer.main.get_command(app).commands.items():
        assert f"ringspar {name}" in page
        flags = [flag for parameter in command.params for flag in parameter.opts]
        assert [flag for flag in flags if flag.startswith("--") and flag not in page] == []
