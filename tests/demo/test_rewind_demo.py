"""The first scenario of `make run`. It stops, with status 1, unless the folder really comes back."""

import os
from pathlib import Path

from tests.support.outside import node_program


def test_a_mess_is_taken_back(project, tmp_path):
    path = os.pathsep.join([os.environ["PATH"], str(Path(node_program("mcp-server-filesystem")).parent)])
    said = project.run("demo", "rewind", "--keep", tmp_path / "kept", env={"PATH": path}).stdout
    assert "Took back 7 actions." in said
    assert (tmp_path / "kept/atlas/src/app.py").read_text() == "RETRIES = 3\n"


def test_without_node_it_says_so(project, tmp_path):
    assert "needs Node.js" in project.run("demo", "rewind", status=2, env={"PATH": str(tmp_path)}).stderr
