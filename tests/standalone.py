import runpy

import wardround


def exported(run, folder):
    """The functions of the script that comes with an export."""
    done = wardround.export(run.model, folder)
    assert max(done.differences.values()) < 1e-3
    assert "import wardround" not in (script := (folder / "example.py").read_text())
    assert "from wardround" not in script
    assert b"site-packages" not in (folder / "model.onnx").read_bytes()
    return runpy.run_path(str(folder / "example.py"))
