"""The manual's examples run on whichever devices are here, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import crosswire as cw

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
# These hold parts of a plugin package, which tests/plugins installs and runs.
PLUGIN_PAGES = ("plugin-tutorial.md", "gpu-plugin-tutorial.md", "plugin-reference.md")


def examples(page):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return "\n".join(block for block in blocks if not block.startswith(">>>"))


@pytest.mark.parametrize(
    "page", [p for p in PAGES if examples(p) and p.name not in PLUGIN_PAGES], ids=lambda p: p.name
)
def test_the_examples_of_a_page_run_in_order(page, tmp_path):
    first, last = cw.devices()[0], cw.devices()[-1]
    code = re.sub(r'"(cuda|gpu)(:\d)?"', f'"{first}"', examples(page))
    code = re.sub(r'"(sycl|cpu)(:\d)?"', f'"{last}"', code)
    (tmp_path / "page.py").write_text(f"import numpy as np\nimport crosswire as cw\n{code}")
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_within_the_project_leads_to_a_file(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
