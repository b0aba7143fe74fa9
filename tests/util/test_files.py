import os

from bnn_drift._util import replacing


def test_a_file_is_replaced_in_one_call_once_it_is_whole(tmp_path, monkeypatch):
    path, replace, seen = tmp_path / "state", os.replace, []
    path.write_bytes(b"old")

    def watched(source, target):
        seen.append((source.read_bytes(), target.read_bytes()))
        replace(source, target)

    # Of Python's ways to move a file, only this one overwrites atomically on every platform.
    monkeypatch.setattr(os, "replace", watched)
    with replacing(path) as file:
        file.write(b"new")
    assert seen == [(b"new", b"old")]
    assert path.read_bytes() == b"new"
    assert list(tmp_path.iterdir()) == [path]


def test_a_new_file_has_the_usual_permissions(tmp_path):
    (tmp_path / "plain").touch()
    with replacing(tmp_path / "new"):
        pass
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "plain").stat().st_mode
