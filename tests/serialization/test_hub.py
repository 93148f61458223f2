"""Downloads are cached, checked, and never left half done."""

import hashlib
import io
import os
import urllib.request

import pytest

import rushlight as rl
from rushlight import hub
from rushlight.utils import model_zoo


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(hub, "_hub_dir", None)


def test_the_cache_is_in_the_torch_home_unless_it_is_set(tmp_path):
    assert hub.get_dir() == str(tmp_path / "home" / "hub")
    hub.set_dir(tmp_path)
    assert hub.get_dir() == str(tmp_path)


def test_a_download_is_checked_and_then_found_in_the_cache(tmp_path, capsys):
    rl.save({"w": rl.tensor([5])}, first := tmp_path / "net-00000000.pth")
    with pytest.raises(RuntimeError, match="should begin 00000000"):
        hub.load_state_dict_from_url(first.as_uri(), check_hash=True, progress=False)
    assert os.listdir(tmp_path / "home" / "hub" / "checkpoints") == []
    digest = hashlib.sha256(first.read_bytes()).hexdigest()
    served = first.rename(tmp_path / f"net-{digest[:8]}.pth")
    assert hub.load_state_dict_from_url(served.as_uri(), check_hash=True)["w"].tolist() == [5]
    served.unlink()
    assert model_zoo.load_url(served.as_uri(), map_location="meta")["w"].is_meta
    assert capsys.readouterr().err.count("Downloading") == 1


def test_a_download_that_stops_short_leaves_no_file(tmp_path, monkeypatch):
    reply = io.BytesIO(b"abc")
    reply.headers = {"Content-Length": "10"}
    monkeypatch.setattr(urllib.request, "urlopen", lambda request, timeout: reply)
    with pytest.raises(RuntimeError, match="after 3 of 10 bytes"):
        hub.download_url_to_file((tmp_path / "served").as_uri(), tmp_path / "x")
    assert os.listdir(tmp_path) == []
