import codecs
from pathlib import Path

import pytest

import simgpu
from simgpu.backend import features
from simgpu.backend.profile import SHIPPED, format_profile, load_profile

SAMPLE = Path(__file__).with_name("profile-v1.toml")


def test_a_version_1_profile_opens_whole():
    profile = load_profile(str(SAMPLE))
    first, second = profile.devices
    assert (first.name, first.peers, second.peers) == ("Große Karte", {1}, {0})
    assert vars(first.limits) == {
        "global_memory": 8_000_000,
        "max_allocation": 2_000_000,
        "local_memory": 16_384,
        "constant_memory": 4096,
        "alignment": 256,
        "max_work_group_size": 128,
        "max_work_item_sizes": (128, 64, 1),
        "fp64": False,
        "unified_memory": True,
        "compute_units": 132,
        "opencl": "1.2",
        "extensions": {
            "cl_khr_3d_image_writes",
            "cl_khr_byte_addressable_store",
            *(
                f"cl_khr_{what}_{level}_atomics"
                for what in ("global_int32", "local_int32", "int64")
                for level in ("base", "extended")
            ),
        },
        "warp_size": 32,
        "sector_bytes": 32,
        "local_banks": 32,
    }
    assert list(vars(profile.speeds[0]).values()) == [3, 2, 1e-6, 2e-6, 1e9, 2e9, 3e9, 4e9, 5e9]
    assert second.limits.local_memory == 49_152
    assert profile.links == {(0, 1): 6e9, (1, 0): 6e9}


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("cp1252"),
    ],
)
def test_a_profile_reads_the_same_however_it_was_saved(tmp_path, encode):
    (tmp_path / "p.toml").write_bytes(encode(SAMPLE.read_text("utf-8")))
    assert load_profile(str(tmp_path / "p.toml")) == load_profile(str(SAMPLE))


@pytest.mark.parametrize("name", [*SHIPPED, str(SAMPLE)])
def test_a_written_profile_reads_back(tmp_path, name):
    (tmp_path / "p.toml").write_text(format_profile(load_profile(name)), "utf-8")
    assert load_profile(str(tmp_path / "p.toml")) == load_profile(name)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("local_memory", "local_memroy", "'local_memroy'.*did you mean 'local_memory'"),
        ("16_384", '"16K"', "local_memory.*whole number of bytes"),
        ("16_384", "true", "local_memory.*whole number of bytes"),
        ("alignment = 256", "alignment = 100", "alignment.*power of two"),
        ("[128, 64, 1]", "[128]", "max_work_item_sizes.*three"),
        ("fp64 = false", 'fp64 = "no"', "fp64.*true or false"),
        ("= 1e9", "= nan", "pinned_bandwidth.*above 0"),
        ("[0, 1]", "[0, 2]", "devices.*0 to 1"),
        ("devices = [0, 1]", "", "needs the key devices"),
        ("[[link]]", "[link]", "link.*double brackets"),
        ("version = 1", "version = 2", "upgrade"),
        ("version = 1", "", "version is missing"),
        ("version = 1", "version = 1\nfp64 = true", r"under \[\[device\]\]"),
        ("fp64 = false", "opencl = 3.0", 'opencl.*"3.0", with the quotes'),
        ("fp64 = false", "warp_size = 48", "warp_size.*power of two"),
        ("fp64 = false", 'extensions = ["a b"]', "extensions.*single names"),
        ("fp64 = false", 'extensions = ["CL_KHR_FP16"]', "did you mean 'cl_khr_fp16'"),
        ("fp64 = false", 'extensions = ["__opencl_c_subgroups"]', 'needs opencl = "3.0"'),
        ("fp64 = false", 'fp64 = false\nextensions = ["cl_khr_fp64"]', "fp64 is false"),
        ("fp64 = false", 'based_on = "modern"', "at the top"),
        ("version = 1", 'version = 1\nbased_on = "modren"', "did you mean 'modern'"),
        ("version = 1", 'version = 1\nbased_on = "mine.toml"', "based on itself"),
        ("16_384", "16,384", r"not valid TOML.*line \d"),
    ],
)
def test_a_wrong_profile_is_refused_with_file_key_and_suggestion(tmp_path, old, new, message):
    path = tmp_path / "mine.toml"
    path.write_text(SAMPLE.read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(simgpu.ArgumentError, match=f"mine.toml.*{message}"):
        simgpu.Context("sim", profile=path)


def test_a_profile_starts_from_its_base(tmp_path):
    (tmp_path / "base.toml").write_text(
        'version = 1\nbased_on = "islands"\n[[device]]\nwarp_size = 64'
    )
    (tmp_path / "p.toml").write_text(
        'version = 1\nbased_on = "base.toml"\n[[device]]\ncompute_units = 4'
    )
    profile = load_profile(str(tmp_path / "p.toml"))
    assert [(d.limits.warp_size, d.limits.compute_units) for d in profile.devices] == [(64, 4)] * 4
    assert profile.links == load_profile("islands").links
    (tmp_path / "same.toml").write_text('version = 1\nbased_on = "modern"')
    assert load_profile(str(tmp_path / "same.toml")) == load_profile("modern")


def test_modern_offers_all_that_the_simulator_has():
    assert load_profile("modern").devices[0].limits.simulated_extensions == features.KNOWN


def test_the_environment_gives_the_defaults(monkeypatch):
    monkeypatch.setenv("SIMGPU_PROFILE", "quad")
    assert len(simgpu.Context().devices) == 4
    monkeypatch.setenv("SIMGPU_PROFILE", "quadd")
    with pytest.raises(simgpu.ArgumentError, match="did you mean 'quad'"):
        simgpu.Context()
    monkeypatch.setenv("SIMGPU_BACKEND", "opencl")
    assert simgpu.Context().backend == "opencl"
    monkeypatch.setenv("SIMGPU_SEED", "x")
    with pytest.raises(simgpu.ArgumentError, match="SIMGPU_SEED"):
        simgpu.Context()
