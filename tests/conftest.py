import matplotlib
import pytest
from hypothesis import HealthCheck, settings

matplotlib.use("Agg")
settings.register_profile(
    "seeded", derandomize=True, max_examples=40, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def empty_feature_cache(tmp_path_factory, monkeypatch):
    """The folder of a feature cache that no other test has used."""
    home = tmp_path_factory.mktemp("features")
    monkeypatch.setattr("nearfit.encoding.cache.cache_folder", lambda name: home)
    return home


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
